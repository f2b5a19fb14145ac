import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from groundglass import Monitor, Settings
from groundglass.data.groups import read_dataset
from groundglass.data.hub import Benchmark
from groundglass.data.sources import Source
from groundglass.engine.engine import Engine
from groundglass.engine.sites import Site
from tests.drawing import shapes
from tests.servers import browser_page
from training import build
from training.labelling import make_labeller
from training.report import __main__ as report
from training.report.mutations import Mutations
from training.report.rewriting import Rewriter
from training.shards import label_shards

HOSTILE = "<img src=x onerror=alert(1)>$^$.jsonl"


@pytest.fixture
def data(trained, questions_file, tmp_path, monkeypatch):
    """Two files with answers, under settings that have their labels."""
    monkeypatch.setenv("GROUNDGLASS_MODEL", trained.model)
    monkeypatch.setenv("GROUNDGLASS_DATA_DIR", str(shutil.copytree(trained.data_dir, tmp_path / "data")))
    monkeypatch.chdir(tmp_path)
    rows = [json.loads(line) | {"answer": "yes"} for line in questions_file.read_text().splitlines()]
    for name, own in (("even.jsonl", rows[::2]), (HOSTILE, rows[1::2])):
        Path(name).write_text("\n".join(map(json.dumps, own)))
    return ["--data", "even.jsonl", HOSTILE, "--images", str(questions_file.parent)]


def test_report_has_every_analysis_and_needs_no_other_file(data, tmp_path, monkeypatch):
    # Smaller fits, which is all that the tiny model's features need.
    monkeypatch.setattr("training.report.mirage_data.MIN_FOR_COLUMN", 1000)
    monkeypatch.setattr("training.families.RandomForestClassifier.__init__.__defaults__", (10,))
    monkeypatch.setattr("training.network.HIDDEN", 8)
    monkeypatch.setattr("training.network.MAX_EPOCHS", 5)
    build.main([*data, "--promote"])
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    report.main(["--layers", "1", "--study-images", "30", "--min-tokens", "1", "--plots", "plots"])
    with browser_page() as page:
        page.goto(Path("report.html").absolute().as_uri())
        assert len(page.requested) == 1
        sections = page.locator("section h3").all_inner_texts()
        assert len(sections) == 22
        assert page.locator("img").evaluate_all("all => all.map(each => each.naturalWidth)") == [960] * len(
            list(Path("plots").iterdir())
        )
        text = page.inner_text("body")
        assert (HOSTILE in text, "use the label evidence" in text, "The paper, on other models and data" in text) == (
            True,
            True,
            True,
        )
        for section in (
            "probes-against-output-statistics",
            "mirage-probes",
            "choice-of-representative",
            "the-prior-harnessing-index",
        ):
            cells = page.locator(f"#{section} table").first.locator("td:last-child").all_inner_texts()
            assert all(re.fullmatch(r"(?s)[+-]?\d\.\d+\s+\S+ to \S+|", cell.strip()) for cell in cells), (
                section,
                cells,
            )
        assert "It abstained in 0 of 300 replies" in text


def test_report_without_labels_shows_the_serving_bundle(data):
    report.main([])
    assert Monitor().probe_version in Path("report.html").read_text()


def test_difference_features_come_from_a_blind_pass_over_the_served_answer(random_model, questions_file, tmp_path):
    engine = Engine(Settings(model=random_model, data_dir=tmp_path))
    labeller, [group] = make_labeller(engine), read_dataset([questions_file], 1).groups
    labeller.judge.paraphrases = lambda *_: []
    mutations = Mutations(labeller, label_shards(labeller), [1], Rewriter(), max_tokens=6)
    mutations.label([group])
    rows, site = mutations.read(group), Site.parse("residual.1.answer_mean")
    assert len({row.seen.question for row, _ in rows}) == 5
    for row, features in rows:
        [served] = engine.generate([engine.ask(labeller.show(group.pictures()), row.seen.question, 6, [site])])
        [blind] = engine.generate([engine.force(None, row.seen.question, served.tokens, [site])])
        assert blind.text == served.text != row.seen.blind_reply
        np.testing.assert_allclose(
            features[f"difference/{site}"], served.activations[site] - blind.activations[site], atol=1e-4
        )


def test_papers_probes_can_be_served(data):
    build.main([*data, "--promote", "--probe", "consistency=boosting", "--probe", "mirage=mlp:heads.vision_text_mean"])
    monitor = Monitor()
    probes = monitor.bundle.probes
    assert (type(probes.consistency).__name__, type(probes.mirage).__name__) == ("Trees", "Network")
    assert re.fullmatch(r"heads\.\d\.vision_text_mean\.\d", probes.mirage.feature)
    assert len({monitor.predict(shapes(seed), "Any water").consistency_probability for seed in range(3)}) == 3
    with pytest.raises(SystemExit, match="FAMILY is one of linear"):
        build.main([*data, "--probe", "mirage=difference"])


@pytest.mark.parametrize("paper", ["consistency", "mirage"])
def test_recipe_gives_the_report_arguments_that_it_takes(paper, tmp_path, monkeypatch):
    (tmp_path / "python").write_text('#!/bin/sh\nshift 2; echo "$@"')
    (tmp_path / "python").chmod(0o700)
    recipe = Path(__file__).parents[1] / "recipes" / f"{paper}.sh"
    commands = subprocess.run(
        [recipe], env={"PATH": tmp_path}, capture_output=True, text=True, check=True
    ).stdout.splitlines()
    parsed = []
    monkeypatch.setattr(report, "_run", parsed.append)
    for command in commands:
        report.main(command.split())
    assert len({arguments.output for arguments in parsed}) == len(commands) >= 2
    assert [type(Source.parse(name).content) for name in parsed[0].data] == [Benchmark] * 4
