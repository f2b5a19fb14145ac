import json
import lzma
from pathlib import Path

import pytest

from groundglass import Settings
from groundglass.data.groups import read_dataset
from groundglass.errors import DataError
from groundglass.labeller import Labeller
from groundglass.prompts import Question
from tests.conftest import QUESTIONS
from training.archive import Archive
from training.pipeline import build


@pytest.fixture(scope="module")
def saved(trained, questions_file, tmp_path_factory):
    path = tmp_path_factory.mktemp("archive") / "labels.json.xz"
    return build(read_dataset([questions_file]), trained, labels=path).bundle, path.read_bytes()


@pytest.fixture
def rebuild(trained, questions_file, tmp_path):
    def run(contents, labelled_only=False, **settings):
        (tmp_path / "labels.json.xz").write_bytes(contents)
        settings = Settings(model=trained.model, data_dir=tmp_path, **settings)
        return build(read_dataset([questions_file]), settings, False, tmp_path / "labels.json.xz", labelled_only).bundle

    return run


def test_only_absent_and_outdated_answers_are_labelled_again(saved, rebuild, monkeypatch, tmp_path):
    bundle, contents = saved[0], json.loads(lzma.decompress(saved[1]))
    absent, outdated, *_ = contents["answers"]
    del contents["answers"][absent]
    contents["answers"][outdated]["pieces"] = ["maybe"]
    asked, observe = [], Labeller.observe
    monkeypatch.setattr(Labeller, "observe", lambda *given: asked.extend(given[2]) or observe(*given))
    rebuilt = rebuild(lzma.compress(json.dumps(contents).encode()))
    assert len(asked) == 2
    for ours, theirs in zip(rebuilt.manifest.metrics.results, bundle.manifest.metrics.results, strict=True):
        assert ours.positive_share == pytest.approx(theirs.positive_share, abs=0.01)
        assert ours.auroc.value == pytest.approx(theirs.auroc.value, abs=0.01)
    assert json.loads(lzma.decompress((tmp_path / "labels.json.xz").read_bytes()))["answers"][outdated]["pieces"] != [
        "maybe"
    ]


def test_labelled_only_takes_just_the_archives_questions(saved, rebuild):
    contents = json.loads(lzma.decompress(saved[1]))
    contents["answers"] = dict(list(contents["answers"].items())[20:])
    [source] = rebuild(lzma.compress(json.dumps(contents).encode()), labelled_only=True).manifest.provenance.data
    assert source.questions + source.chat_questions == len(contents["answers"])
    assert source.images < 50


def test_archive_holds_no_question(saved):
    assert not [question for question in QUESTIONS if question.encode() in lzma.decompress(saved[1])]


def test_labels_of_another_precision_are_refused_and_kept(saved, rebuild, tmp_path):
    with pytest.raises(DataError, match="made with precision float32, not bfloat16"):
        rebuild(saved[1], precision="bfloat16")
    assert (tmp_path / "labels.json.xz").read_bytes() == saved[1]


def test_another_file_is_never_overwritten(rebuild, tmp_path):
    with pytest.raises(DataError, match="not a file of labels"):
        rebuild(b"my notes")
    assert (tmp_path / "labels.json.xz").read_bytes() == b"my notes"


@pytest.mark.parametrize("model", ["smolvlm-500m", "smolvlm-256m"])
def test_shipped_labels_open_whole(monkeypatch, model):
    path = Path(__file__).parents[1] / "labels" / f"{model}.json.xz"
    contents = json.loads(lzma.decompress(path.read_bytes()))
    archive = Archive(path, contents["recipe"])
    # The questions are not in the repository, so each answer is looked up by its id.
    monkeypatch.setattr("training.archive._id", lambda key, _: key)
    observations = [archive.get(key, Question("Q")) for key in contents["answers"]]
    assert {len(seen.variant_replies) for seen in observations} == {13}
    assert {seen.consistent for seen in observations} == {True, False}
