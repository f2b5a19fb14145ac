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
from training.labelling import Extent
from training.pipeline import build


@pytest.fixture(scope="module")
def saved(trained, questions_file, tmp_path_factory):
    path = tmp_path_factory.mktemp("archive") / "labels.json.xz"
    return build(read_dataset([questions_file]), trained, labels=path).bundle, path.read_bytes()


@pytest.fixture
def rebuild(trained, questions_file, tmp_path):
    def run(contents, extent=Extent.BOTH, **settings):
        (tmp_path / "labels.json.xz").write_bytes(contents)
        settings = Settings(model=trained.model, data_dir=tmp_path, **settings)
        return build(read_dataset([questions_file]), settings, False, tmp_path / "labels.json.xz", extent).bundle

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
    [source] = rebuild(lzma.compress(json.dumps(contents).encode()), Extent.NONE).manifest.provenance.data
    assert source.questions + source.chat_questions == len(contents["answers"])
    assert source.images < 50


def test_mirage_only_labels_train_that_probe_and_are_completed_later(saved, rebuild, monkeypatch, tmp_path):
    contents, path = json.loads(lzma.decompress(saved[1])), tmp_path / "labels.json.xz"
    bare = {key[:16] for key in list(contents["answers"])[:100]}
    contents["answers"] = {key: fields for key, fields in contents["answers"].items() if key[:16] not in bare}
    asked, observe = [], Labeller.observe
    monkeypatch.setattr(Labeller, "observe", lambda *given: asked.extend(given[2]) or observe(*given))

    def rows(bundle):
        return {each.score: each.rows for each in bundle.manifest.metrics.results if each.data == "all"}

    whole, partial = rows(saved[0]), rebuild(lzma.compress(json.dumps(contents).encode()), Extent.MIRAGE)
    without = partial.manifest.provenance.data[0].mirage_only
    assert len(asked) == without >= 100
    # The archive's rounding can leave one more answer undecided.
    assert rows(partial) == pytest.approx(whole | {"consistency": whole["consistency"] - without}, abs=1)
    assert rows(rebuild(path.read_bytes(), Extent.NONE)) == rows(partial)
    assert len(asked) == without
    assert rows(rebuild(path.read_bytes())) == pytest.approx(whole, abs=1)
    assert len(asked) == 2 * without
    assert all(each["variant_replies"] for each in json.loads(lzma.decompress(path.read_bytes()))["answers"].values())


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
    assert {len(seen.variant_replies) for seen in observations} <= {0, 13}
    assert {seen.consistent for seen in observations if seen.has_variants} == {True, False}
    assert {seen.mirage for seen in observations} == {True, False, None}
