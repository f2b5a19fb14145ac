"""What the first release stored still opens, whole."""

import json
import lzma
from functools import partial
from uuid import uuid7

import safetensors.numpy
from alembic import command
from safetensors import safe_open
from sqlalchemy import MetaData, Table, insert

from groundglass import Settings
from groundglass.data.groups import read_dataset
from groundglass.probes.store import SHIPPED, Store
from groundglass.prompts import Question
from groundglass.records.connection import open_database
from tests.serving import service_in_process, wait_until
from tests.test_build import copied, shard_files  # noqa: F401
from training.archive import Archive
from training.labelling import Extent
from training.pipeline import build

RECORD = {
    "app": "local",
    "request_id": "r",
    "user": None,
    "question": "Qué?",
    "options": ["a", "b"],
    "style": "short",
    "earlier_messages": [],
    "answer": "a",
    "consistency_probability": 0.25,
    "mirage_score": 0.75,
    "in_distribution": True,
    "reasons": [],
    "finish_reason": "stop",
    "image": {"width": 1, "height": 2, "frames": 1},
    "image_hashes": ["ab"],
    "images_kept": 1,
    "cached": False,
    "model": "m",
    "probe_version": "v",
    "timings_ms": {"total": 1.5},
}


def test_database_of_revision_0001_and_its_spool(configure, database_url, monkeypatch):
    settings, stored, spooled = configure(database_url=database_url), uuid7(), uuid7()
    with monkeypatch.context() as patch:
        patch.setattr(command, "upgrade", partial(lambda upgrade, config, _: upgrade(config, "0001"), command.upgrade))
        engine = open_database(settings)
    with engine.begin() as connection:
        predictions, images = (Table(name, MetaData(), autoload_with=connection) for name in ("predictions", "images"))
        assert "decision" not in predictions.c
        connection.execute(insert(predictions), RECORD | {"id": stored.hex, "low_consistency": True, "mirage": True})
        connection.execute(insert(images), {"prediction_id": stored.hex, "position": 0, "png": b"png"})
    engine.dispose()
    (settings.records_dir / "spool").mkdir(parents=True)
    entry = {"record": RECORD | {"id": str(spooled)}, "images": ["cG5n"], "cache_key": None}
    (settings.records_dir / "spool" / f"{spooled}.json").write_text(json.dumps(entry))

    with service_in_process(settings) as client:
        wait_until(lambda: len(client.get("/predictions?mirage=true&reviewed=false").json()["items"]) == 2)
        for each in (stored, spooled):
            record = client.put(f"/predictions/{each}/feedback", json={"correct": True}).json()
            assert (RECORD | {"decision": None, "feedback": {"correct": True, "note": ""}}).items() <= record.items()
            assert client.get(f"/predictions/{each}/images/0").content == b"png"


def test_bundles_of_format_1():
    for version in ("20270104-3df14b60", "20270104-897eb0c3"):
        bundle = Store(SHIPPED).load(version)
        assert (bundle.manifest.format_version, bundle.probes.verifier, bundle.reference) == (1, None, None)


def test_labels_without_the_embeddings_pass(copied, questions_file):  # noqa: F811
    for path in shard_files(copied.data_dir):
        with safe_open(path, "numpy") as shard:
            records = json.loads(shard.metadata()["records"])
        old = [
            {name: value for name, value in each.items() if name != "embedding_log_probabilities"} for each in records
        ]
        path.write_bytes(safetensors.numpy.save(safetensors.numpy.load_file(path), {"records": json.dumps(old)}))
    bundle = build(read_dataset([questions_file]), Settings(), extent=Extent.NONE).bundle
    assert len(shard_files(copied.data_dir)) == 50
    assert set(bundle.probes.verifier.steps) - {"embeddings"} == set(bundle.probes.verifier.steps) != set()


def test_compact_labels_of_format_1(tmp_path):
    path, question = tmp_path / "labels.json.xz", Question("Is it red?")
    answer = {
        "pieces": [" Yes", ""],
        "log_probabilities": [-0.5, -0.25],
        "variant_replies": {"blur": "No."},
        "blind_reply": "No.",
        "variant_log_probabilities": {"blur": [-2.0, -0.25]},
        "blind_log_probabilities": [-3.0, -0.25],
        "paraphrases": [],
    }
    contents = {"format_version": 1, "recipe": {"judge": "j"}, "answers": {"ab-460651164ae4": answer}}
    path.write_bytes(lzma.compress(json.dumps(contents).encode()))
    seen = Archive(path, {"judge": "j"}).get("ab", question)
    assert (seen.has_variants, seen.consistent, seen.mirage) == (True, False, False)
    Archive(path, {"judge": "j"}).save()
    assert Archive(path, {"judge": "j"}).get("ab", question) == seen
