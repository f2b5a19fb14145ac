"""Labelling in several jobs, on other storage, and on a real Ray cluster."""

import json
import os
import subprocess
import sys

import numpy as np
import psutil
import pytest

from groundglass import Settings
from groundglass.batch.spread import Spread
from groundglass.data.groups import read_dataset
from groundglass.engine.engine import Engine
from groundglass.labels import Observation
from service.cli import main
from tests.serving import GROUNDGLASS, environment, wait_until
from training.labelling import Extent, make_labeller
from training.pipeline import label
from training.shards import label_shards


def stored(settings, questions_file, limit=None):
    shards = label_shards(make_labeller(Engine(settings)))
    return [row for group in read_dataset([questions_file], limit).groups for row in shards.read(group.key, None)]


def assert_same_labels(ours, theirs):
    for (record, features), (expected, expected_features) in zip(ours, theirs, strict=True):
        if isinstance(record, Observation):
            assert (record.question, record.variant_replies) == (expected.question, expected.variant_replies)
            assert record.labels() == pytest.approx(expected.labels(), abs=1e-2)
        else:
            assert record == expected
        np.testing.assert_allclose(
            features["residual.1.answer_mean"], expected_features["residual.1.answer_mean"], atol=1e-3
        )


def test_shares_on_fsspec_storage_add_up_to_the_whole(trained, questions_file):
    settings, counts = Settings(model=trained.model, label_store="memory://shares"), []
    for share in range(3):
        label(read_dataset([questions_file], 50), Engine(settings), None, Extent.BOTH, Spread(shard=(share, 3)))
        counts.append(len(stored(settings, questions_file, 50)))
    assert 0 < counts[0] < counts[1] < counts[2]
    assert_same_labels(stored(settings, questions_file, 50), stored(trained, questions_file, 50))


def test_several_images_are_labelled_together(trained, questions_file, tmp_path):
    rows = [
        {"images": [str(questions_file.parent / f"{n}.png") for n in own], "question": "Any water"}
        for own in ([0], [0, 1], [1, 0])
    ]
    (tmp_path / "two.json").write_text(json.dumps(rows))
    dataset = read_dataset([tmp_path / "two.json"])
    _, shards = label(
        dataset, Engine(Settings(model=trained.model, data_dir=tmp_path)), None, Extent.BOTH, None, chat=False
    )
    seen = [
        record for group in dataset.groups for record, _ in shards.read(group.key) if isinstance(record, Observation)
    ]
    assert len({each.variant_log_probabilities["blur"][0] for each in seen}) == len(seen) == 3
    assert len({group.digest for group in dataset.groups}) == 2


def test_ray_gives_the_same_labels_though_a_worker_is_killed(trained, questions_file, tmp_path):
    command = [sys.executable, "-m", "training.build", "--data", questions_file, "--ray", "2", "--shard", "0/1"]
    variables = environment(model=trained.model, data_dir=tmp_path)
    variables.pop("RAY_ADDRESS", None)

    def shards():
        assert process.poll() is None
        return list(tmp_path.glob("labels/*/*.safetensors"))

    with subprocess.Popen(command, env=variables) as process:
        try:
            wait_until(lambda: len(shards()) >= 5, 300)
            family = psutil.Process(process.pid).children(recursive=True)
            workers = [child for child in family if "_Worker" in " ".join(child.cmdline())]
            listening = [
                each.laddr.ip for child in family for each in child.net_connections() if each.status == "LISTEN"
            ]
            workers[0].kill()
            assert (len(workers), len(shards()) < 45) == (2, True)
            assert process.wait(300) == 0
        finally:
            process.kill()
    assert {address.removeprefix("::ffff:") for address in listening} <= {"127.0.0.1", "::1"}
    assert len(list(tmp_path.glob("labels/*/*.safetensors"))) == 50
    assert_same_labels(
        stored(Settings(model=trained.model, data_dir=tmp_path), questions_file), stored(trained, questions_file)
    )


def test_ray_gives_the_same_scores(trained, questions_file, tmp_path, monkeypatch):
    monkeypatch.setenv("GROUNDGLASS_MODEL", trained.model)
    monkeypatch.setenv("GROUNDGLASS_MODEL_STORE", str(trained.store_dir))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    main(["score", str(questions_file), "-o", str(tmp_path / "local.jsonl")])
    subprocess.run(
        [GROUNDGLASS, "score", questions_file, "-o", tmp_path / "ray.jsonl", "--ray", "1"], env=os.environ, check=True
    )
    local, ray = (
        [json.loads(line) for line in (tmp_path / f"{name}.jsonl").read_text().splitlines()]
        for name in ("local", "ray")
    )
    assert len(local) == 250
    for ours, theirs in zip(ray, local, strict=True):
        assert ours == theirs | {
            name: pytest.approx(theirs[name], abs=1e-4) for name in ("consistency_probability", "mirage_score")
        }
