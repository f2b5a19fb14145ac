import json

import pytest

from groundglass.data.groups import ImageGroup, read_dataset
from groundglass.data.sources import Origin
from groundglass.errors import DataError
from groundglass.prompts import Question
from tests.drawing import shapes
from training.chat_questions import DESCRIPTION_REQUESTS, add_chat_questions

ROWS = [{"image": "in/a.png", "question": "Qué?"}, {"image": "in/b.png", "question": "N?", "options": ["1", "2"]}]
CLEAN = "\n".join(map(json.dumps, ROWS))


@pytest.fixture
def read(tmp_path):
    (tmp_path / "in").mkdir()
    for name, seed in (("a.png", 0), ("b.png", 1), ("copy_of_a.bmp", 0)):
        shapes(seed).save(tmp_path / "in" / name)

    def read(text, encoding="utf-8"):
        (tmp_path / "data.jsonl").write_bytes(text.encode(encoding))
        return read_dataset([tmp_path / "data.jsonl"])

    return read


def questions(dataset):
    return {group.digest: list(group.questions) for group in dataset.groups}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n\r\n") + "\r\n",
        CLEAN.replace("in/", "in\\\\"),
        CLEAN.replace('"image"', '"Image "'),
        CLEAN.replace('["1", "2"]', "[1, 2]"),
        CLEAN.replace("\\u00e9", "e\u0301"),
        CLEAN + "\n" + CLEAN.replace("a.png", "copy_of_a.bmp"),
    ],
)
def test_file_as_people_save_it_gives_the_clean_rows(read, text):
    dataset = read(text)
    assert (questions(dataset), dataset.skipped) == (questions(read(CLEAN)), [])
    assert [Question("N?", ("1", "2"))] in questions(dataset).values()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("image,question", "Expected one JSON object"),
        ('{"image": "in/a.png"}', "question is empty or missing"),
        ('{"image": "in/a.png", "question": " "}', "empty"),
        ('{"image": "in/absent.png", "question": "Q"}', "No such file"),
        ('{"image": "data.jsonl", "question": "Q"}', "not an image"),
    ],
)
def test_unusable_row_is_listed_with_its_line(read, line, cause):
    dataset = read(f"{CLEAN}\n{line}")
    [skipped] = dataset.skipped
    assert "data.jsonl, line 3" in skipped
    assert cause in skipped
    assert len(dataset.groups) == 2


def test_unreadable_file_is_named(read, tmp_path):
    with pytest.raises(DataError, match="not UTF-8"):
        read(CLEAN, "utf-16")
    with pytest.raises(DataError, match=r"absent\.jsonl: No such file"):
        read_dataset([tmp_path / "absent.jsonl"])


def test_style_and_reference_answer_are_read(read):
    rows = [
        {"style": " Free", "system": "Be brief. "},
        {"answer": 2},
        {"answer": False},
        {"answer": "B", "options": ["x", "y"]},
        {"answer": [1]},
    ]
    lines = (json.dumps({"image": "in/a.png", "question": f"Q{n}"} | row) for n, row in enumerate(rows))
    [group] = read("\n".join(lines)).groups
    assert next(iter(group.questions)).system == "Be brief."
    assert [question.style for question in group.questions] == ["free", *["short"] * 4]
    assert [origin.reference(question) for question, origin in group.questions.items()] == [None, "2", "no", "y", None]


def test_chat_questions_come_from_every_file_and_are_the_same_in_every_run():
    def free(digest):
        asked = {Question(f"Q{n}"): Origin("many" if n else "few", f"line {n}") for n in range(9)}
        add_chat_questions(
            group := ImageGroup((digest,), (), asked | {Question("C", ("x", "y")): asked[Question("Q0")]})
        )
        return {question.text for question in group.questions if question.style == "free" and not question.system}

    chosen = [free(f"{n:x}") for n in range(90)]
    assert chosen[7] == free("7")
    assert all("Q0" in texts and len(texts - set(DESCRIPTION_REQUESTS)) == 2 for texts in chosen)
    assert 20 < sum(len(texts) == 3 for texts in chosen) < 40


def test_limit_takes_whole_images_and_a_larger_one_extends_it(questions_file):
    small, large = (questions(read_dataset([questions_file], limit)) for limit in (12, 20))
    assert [len(asked) for asked in small.values()] == [5, 5, 2]
    assert list(large)[:3] == list(small)
