import asyncio
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest

from groundglass import Monitor, Settings, prompts
from groundglass import monitor as monitor_module
from groundglass.conversation import Job
from groundglass.data.groups import read_dataset
from groundglass.engine.engine import Engine
from groundglass.errors import DataError
from groundglass.labeller import Labeller
from groundglass.labels import Observation
from groundglass.probes.store import Store
from training.build import main
from training.labelling import label_dataset, make_labeller
from training.pipeline import build
from training.shards import label_shards


def shard_files(data_dir):
    return sorted(data_dir.glob("labels/*/*.safetensors"))


@pytest.fixture
def copied(trained, tmp_path, monkeypatch):
    monkeypatch.setenv("GROUNDGLASS_MODEL", trained.model)
    monkeypatch.setenv("GROUNDGLASS_DATA_DIR", str(shutil.copytree(trained.data_dir, tmp_path / "data")))
    return Settings()


def test_killed_build_resumes_to_the_same_labels_and_bundle(trained, questions_file, tmp_path):
    command = [sys.executable, "-m", "training.build", "--data", questions_file]
    environment = os.environ | {"GROUNDGLASS_MODEL": trained.model, "GROUNDGLASS_DATA_DIR": str(tmp_path)}
    with subprocess.Popen(command, env=environment) as process:
        while len(shard_files(tmp_path)) < 20:
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    finished = {path: path.stat().st_mtime_ns for path in shard_files(tmp_path)}
    assert len(finished) < 50

    resumed = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert f"{len(finished)}/50" in resumed.stderr
    assert "held-out images" in resumed.stdout
    assert "no other bundle serves this model" in resumed.stdout
    assert {path: path.stat().st_mtime_ns for path in finished} == finished
    ours, uninterrupted = ([path.read_bytes() for path in shard_files(root)] for root in (tmp_path, trained.data_dir))
    assert ours == uninterrupted
    [ours], [uninterrupted] = (root.glob("models/*/probes.joblib") for root in (tmp_path, trained.data_dir))
    assert ours.read_bytes() == uninterrupted.read_bytes()


def test_serving_computes_the_features_that_training_stored(trained, questions_file, monkeypatch):
    monitor, served = Monitor(trained), []
    extract = monitor_module.extract_features
    monkeypatch.setattr(monitor_module, "extract_features", lambda *given: served.append(extract(*given)) or served[-1])
    shards = label_shards(make_labeller(monitor.engine))
    probes = monitor.bundle.probes
    for group in read_dataset([questions_file], 15).groups:
        for record, stored in shards.read(group.digest, probes.feature_names):
            if isinstance(record, Observation):
                prepared = asyncio.run(monitor.prepare(Job.of(group.paths[0], record.question, None)))
                prediction = asyncio.run(monitor.answer(prepared)).prediction
                assert prediction.answer == record.reply
                for name in stored:
                    np.testing.assert_allclose(served[-1][name], stored[name], rtol=1e-4, atol=1e-4, err_msg=name)
                scores = (prediction.consistency_probability, prediction.mirage_score)
                assert scores == pytest.approx(probes.score(stored), abs=1e-4)
    assert len(served) >= 15 + 3 * 4


@pytest.mark.parametrize("change", ["nothing", "model", "precision", "tiling", "prompt", "perturbation"])
def test_labels_are_reused_only_under_the_same_recipe(copied, random_model, questions_file, monkeypatch, change):
    changed = {"model": {"model": random_model}, "precision": {"precision": "bfloat16"}, "tiling": {"tiling": True}}
    labeller = make_labeller(Engine(Settings(**changed.get(change, {}))))
    if change == "prompt":
        monkeypatch.setattr(prompts, "SHORT_SUFFIX", "Be brief.")
    if change == "perturbation":
        labeller.strengths = replace(labeller.strengths, blur_radius=2)
    label_dataset(read_dataset([questions_file], 5), labeller, label_shards(labeller))
    assert len(shard_files(copied.data_dir)) == 50 + (change != "nothing")


def test_only_new_questions_are_labelled_and_overlong_ones_are_listed(copied, questions_file, tmp_path, monkeypatch):
    more = tmp_path / "more.jsonl"
    image = str(questions_file.parent / "0.png")
    more.write_text("\n".join(json.dumps({"image": image, "question": text}) for text in ("New?", "x " * 600)))
    asked, observe = [], Labeller.observe
    monkeypatch.setattr(Labeller, "observe", lambda *given: asked.extend(given[2]) or observe(*given))
    dataset = read_dataset([questions_file, more])
    outcome = build(dataset, copied)
    assert {question.text for question in asked} == {"New?"}
    assert {source.file: source.questions for source in outcome.bundle.manifest.provenance.data} == {
        "questions.jsonl": 250,
        "more.jsonl": 1,
    }
    [skipped] = dataset.skipped
    assert "more.jsonl, line 2" in skipped


def test_model_card_has_the_credits_and_the_accuracy_of_given_answers(copied, questions_file, tmp_path):
    rows = [json.loads(line) for line in questions_file.read_text().splitlines()]
    rows = [row | {"image": str(questions_file.parent / row["image"]), "answer": "Yes."} for row in rows]
    (tmp_path / "answered.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "credits.md").write_text("Drawn by {a test}.")
    main(["--data", str(tmp_path / "answered.jsonl"), "--credits", str(tmp_path / "credits.md"), "--promote"])
    manifest = Monitor().bundle.manifest
    card = (copied.store_dir / manifest.version / "README.md").read_text()
    assert "Drawn by {a test}." in card
    assert f"{manifest.metrics.results[0].auroc.value:.3f}" in card
    flagged, unflagged = (share for share in manifest.metrics.shares if "Accuracy when" in share.of)
    assert flagged.rows + unflagged.rows == 250
    assert 0 < unflagged.value < 1


def test_second_bundle_serves_only_with_promote(copied, questions_file, capsys):
    store, arguments = Store(copied.store_dir), ["--data", str(questions_file), "--limit", "200"]
    before = store.serving_versions()
    main(arguments)
    assert "It does not serve" in capsys.readouterr().out
    assert store.serving_versions() == before
    main([*arguments, "--promote"])
    assert f"Published {Monitor().bundle.manifest.version}" in capsys.readouterr().out
    assert store.serving_versions() != before


def test_too_few_images_says_what_to_add_before_loading_the_model(questions_file, monkeypatch):
    monkeypatch.setenv("GROUNDGLASS_MODEL", "/absent/model")
    with pytest.raises(SystemExit, match=r"Too few images.*Add questions about more images"):
        main(["--data", str(questions_file), "--limit", "20"])


def test_damaged_shard_is_named(copied, questions_file):
    path = shard_files(copied.data_dir)[0]
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(DataError, match=f"{path.name} is damaged"):
        build(read_dataset([questions_file]), copied)
