import csv
import json
import shutil

import pandas as pd
import pytest

from groundglass import Monitor
from groundglass.batch import scoring
from service.cli import main
from tests.drawing import shapes


@pytest.fixture
def table(trained, questions_file, tmp_path, monkeypatch):
    """Forty rows whose images take turns, and three that cannot be used."""
    monkeypatch.setenv("GROUNDGLASS_MODEL", trained.model)
    monkeypatch.setenv("GROUNDGLASS_MODEL_STORE", str(trained.store_dir))
    monkeypatch.chdir(tmp_path)
    for number in range(20):
        shutil.copy(questions_file.parent / f"{number}.png", tmp_path)
    rows = [[f"r{n}", f"{n % 20}.png", ("Any water", "=Is it red?")[n // 20], "Yes"] for n in range(40)]
    rows[7:7] = [["gone", "absent.png", "Q", ""], ["long", "0.png", "x " * 600, ""], ["blank", "0.png", "", ""]]
    with open("mine.csv", "w", newline="") as file:
        csv.writer(file).writerows([["id", "image", "question", "answer"], *rows])
    return rows


def scored(*options, output="out.jsonl"):
    main(["score", "mine.csv", "--output", output, *options])
    with open(output) as file:
        return list(map(json.loads, file))


def test_rows_come_back_in_order_with_the_scores_of_predict_and_their_accuracy(table, capsys, monkeypatch):
    monkeypatch.setattr(scoring, "_WINDOW", 30)
    results, monitor = scored(), Monitor()
    printed = capsys.readouterr()
    assert [result["id"] for result in results] == [row[0] for row in table]
    for result, cause in zip(results[7:10], ("No such file", "context is limited", "question is empty"), strict=True):
        assert (result["answer"], cause in result["error"], f"{result['place']}: {result['error']}" in printed.err) == (
            None,
            True,
            True,
        )
    answered = [result for result in results if not result["error"]]
    for result in answered:
        alone = monitor.predict(result["images"][0], result["question"])
        assert (result["answer"], result["correct"]) == (alone.answer, alone.answer == "yes")
        assert result["mirage_score"] == pytest.approx(alone.mirage_score, abs=1e-4)
    trusted = [each for each in answered if each["consistency_probability"] >= 0.5 >= each["mirage_score"]]
    assert 0 < len(trusted) < 40
    for name, rows in (("All", answered), ("Consistent and grounded", trusted)):
        [line] = [line for line in printed.out.splitlines() if line.startswith(name)]
        assert line.removeprefix(name).split()[:2] == [
            str(len(rows)),
            f"{sum(each['correct'] for each in rows) / len(rows):.1%}",
        ]


def test_csv_and_parquet_hold_the_same(table):
    expected = scored("--verify", "full", "--limit", "25")
    for output in ([], ["-o", "out.parquet"]):
        main(["score", "mine.csv", "--verify", "full", "--limit", "25", *output])
    spreadsheet, parquet = pd.read_csv("mine.scored.csv"), pd.read_parquet("out.parquet")
    for frame in (spreadsheet, parquet):
        assert list(frame) == list(expected[0])
        assert json.loads(frame.verification[0]) == expected[0]["verification"]
        assert frame.mirage_score.dropna().tolist() == pytest.approx(
            [each["mirage_score"] for each in expected if not each["error"]]
        )
    assert (spreadsheet.question[24], parquet.question[24]) == ("'=Is it red?", "=Is it red?")


def test_interrupted_run_resumes_and_a_changed_image_is_scored_again(table, monkeypatch):
    expected, score_part, parts = scored(output="whole.jsonl"), scoring.score_part, []

    def interrupted_once(*given):
        parts.append(given[-1].key)
        if len(parts) == 2:
            raise KeyboardInterrupt
        return score_part(*given)

    monkeypatch.setattr(scoring, "score_part", interrupted_once)
    with pytest.raises(SystemExit):
        scored()
    assert scored() == expected
    assert (len(parts), len(set(parts))) == (4, 3)
    shapes(99).save("0.png")
    assert [
        ours["id"]
        for ours, old in zip(scored(), expected, strict=True)
        if abs((ours["mirage_score"] or 0) - (old["mirage_score"] or 0)) > 1e-4
    ] == ["r0", "r20"]
    assert len(parts) == 5


def test_shares_add_up_to_the_whole(table, monkeypatch):
    expected, score_part, parts = scored(output="whole.jsonl"), scoring.score_part, []
    monkeypatch.setattr(scoring, "score_part", lambda *given: parts.append(given[-1].key) or score_part(*given))
    for share in ("0/2", "1/2"):
        main(["score", "mine.csv", "-o", "out.jsonl", "--shard", share])
    assert len(parts) == len(set(parts)) == 3
    assert scored() == expected
    assert len(parts) == 3


def test_output_behind_fsspec_and_several_images(table):
    with open("two.jsonl", "w") as file:
        json.dump({"images": ["0.png", "1.png"], "question": "Same?"}, file)
    main(["score", "two.jsonl", "-o", "memory://scores/two.csv"])
    [row] = pd.read_csv("memory://scores/two.csv").itertuples()
    assert (row.answer in ("yes", "no"), "several_images" in row.reasons) == (True, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["mine.csv", "-o", "mine.csv"], "exists"),
        (["mine.csv", "-o", "a.txt"], "must end in"),
        (["typo.csv"], "No such file"),
    ],
)
def test_mistake_is_refused_before_the_model_loads(table, monkeypatch, arguments, cause):
    monkeypatch.setenv("GROUNDGLASS_MODEL", "/absent/model")
    with pytest.raises(SystemExit, match=cause):
        main(["score", *arguments])
    assert len(pd.read_csv("mine.csv")) == len(table)
