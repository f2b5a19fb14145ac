import base64
import csv
import json
from datetime import date, time
from io import StringIO

import fsspec
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundglass.data.fields import as_text
from groundglass.data.sources import Row, Source
from groundglass.data.tables import read_table
from groundglass.errors import DataError
from groundglass.images import decode_image
from groundglass.prompts import Question
from tests.drawing import shapes

HEADER = ["image", "question", "options", "answer"]
CELLS = [
    ["in/a.png", 'Qué es; "esto", 这?', "", "None"],
    ["in/b.png", "How many?\nCount.", "1|2", 2],
    ["in/a.png", "=Blood group?", "", "NA"],
]
DIGESTS = [decode_image(shapes(seed)).digest for seed in (0, 1)]
CLEAN = [
    (DIGESTS[0], Question(CELLS[0][1]), "None"),
    (DIGESTS[1], Question(CELLS[1][1], ("1", "2")), "2"),
    (DIGESTS[0], Question(CELLS[2][1]), "NA"),
]
OBJECTS = [dict(zip(HEADER, row, strict=True)) | {"options": row[2].split("|") if row[2] else None} for row in CELLS]
VARIANTS = {
    "clean": [HEADER, *CELLS],
    "other case and names": [["Image Path ", "QUESTION", " Choices", "Label"], *CELLS],
    "empty rows": [[], HEADER, [], CELLS[0], [""] * 4, *CELLS[1:], []],
    "a title": [["Question"], ["Exported on Monday, at noon", ""], HEADER, *CELLS],
    "an index column": [[name, *row] for name, row in zip(["", 0, 1, 2], [HEADER, *CELLS], strict=True)],
    "Windows paths": [HEADER, *([row[0].replace("/", "\\"), *row[1:]] for row in CELLS)],
    "another machine's paths": [HEADER, *(["C:\\Users\\me\\" + row[0].replace("/", "\\"), *row[1:]] for row in CELLS)],
    "options as Python prints them": [HEADER, *([*row[:2], row[2] and "['1', '2']", row[3]] for row in CELLS)],
    "a column for each option": [
        ["image", "question", "answer", "A", "B", "C"],
        *([*row[:2], row[3], *([1, 2, ""] if row[2] else [""] * 3)] for row in CELLS),
    ],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    (folder / "in").mkdir()
    for seed, name in enumerate("ab"):
        shapes(seed).save(folder / "in" / f"{name}.png")
    return folder


def rows_of(file, images=None):
    return [
        (decode_image(row.images[0].read_bytes()).digest, row.question, row.origin.answer)
        if isinstance(row, Row)
        else str(row)
        for row in Source.parse(file, images).rows()
    ]


def delimited(rows, **dialect):
    text = StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def saved(folder, name, text, encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


@pytest.mark.parametrize("variant", VARIANTS)
def test_csv_tsv_and_xlsx_give_the_clean_rows(folder, variant):
    for name, start, dialect in [
        ("a.csv", "", {"lineterminator": "\n"}),
        ("b.CSV", "\ufeff", {"delimiter": ";"}),
        ("c.csv", "sep=;\r\n", {"delimiter": ";", "quoting": csv.QUOTE_ALL}),
        ("d.tsv", "", {"delimiter": "\t"}),
    ]:
        assert rows_of(saved(folder, name, start + delimited(VARIANTS[variant], **dialect))) == CLEAN, name
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in VARIANTS[variant]:
        sheet.append(row)
    for cell in (cell for row in sheet for cell in row if cell.data_type == "f"):
        cell.data_type = "s"
    book.save(folder / "a.xlsx")
    assert rows_of(folder / "a.xlsx") == CLEAN


@pytest.mark.parametrize(
    ("stored", "form", "typed"),
    [
        (0.07, "0%", "7%"),
        (0.125, "0.00%", "12.50%"),
        (-1, "0%", "-100%"),
        (5, '0"%"', "5%"),
        (1200, '"$"#,##0_);[Red]\\("$"#,##0\\)', "$1,200"),
        (2.5, "#,##0.00\\ [$€-407]", "2.50 €"),
        (7, "000", "007"),
        (1.25, "0", "1.25"),
        (1.5, "General", "1.5"),
        (1500, "0.00E+00", "1500"),
        (time(3, 30), "h:mm", "3:30"),
        (time(15, 5), "h:mm AM/PM", "3:05 PM"),
        (date(2026, 1, 31), "mm-dd-yy", "2026-01-31"),
        (True, "0%", "yes"),
        ("a_x000D_\nb", "General", "a\r\nb"),
        ("#N/A", "General", None),
    ],
)
def test_workbook_cell_is_read_as_it_was_typed(tmp_path, stored, form, typed):
    book = openpyxl.Workbook()
    book.active.append(["image", "question", "answer"])
    book.active.append(["a.png", "How much?", stored])
    book.active["C2"].number_format = form
    book.save(tmp_path / "a.xlsx")
    [(_, fields)] = read_table(tmp_path / "a.xlsx")
    assert as_text(fields["answer"]) == typed


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(OBJECTS, indent=2),
        json.dumps({"version": 1, "tags": [], "data": OBJECTS}),
        json.dumps(dict(enumerate(OBJECTS))),
        "\r\n".join(map(json.dumps, OBJECTS)),
        pd.DataFrame(OBJECTS).to_json(),
    ],
)
def test_json_in_any_shape_gives_the_clean_rows(folder, text):
    assert rows_of(saved(folder, "a.json", "\ufeff" + text)) == CLEAN


def test_embedded_images_and_other_folders(folder, tmp_path):
    files = [(folder / row["image"]).read_bytes() for row in OBJECTS]
    frame = pd.DataFrame(OBJECTS).astype({"answer": str})
    for name, cells in {"bytes": files, "structs": [{"bytes": file, "path": "x.png"} for file in files]}.items():
        frame.assign(image=cells).to_parquet(tmp_path / f"{name}.parquet")
        assert rows_of(tmp_path / f"{name}.parquet") == CLEAN
    encoded = [[base64.encodebytes(file).decode(), *row[1:]] for file, row in zip(files, CELLS, strict=True)]
    assert rows_of(saved(tmp_path, "a.tsv", delimited([HEADER, *encoded], delimiter="\t"))) == CLEAN
    assert rows_of(saved(tmp_path, "a.csv", delimited([HEADER, *CELLS])), str(folder)) == CLEAN


def test_table_and_images_behind_fsspec(folder):
    memory = fsspec.filesystem("memory")
    memory.put(str(folder / "in"), "/tables/in", recursive=True)
    memory.pipe("/tables/a.csv", delimited([HEADER, *CELLS]).encode())
    assert rows_of("memory://tables/a.csv") == CLEAN


@given(st.lists(st.text(' ,;"\n\t|aé'), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_text_survives_a_csv(folder, texts, delimiter):
    rows = [HEADER[:2], *(["in/a.png", f"Q{text}?"] for text in texts)]
    found = rows_of(saved(folder, "any.csv", delimited(rows, delimiter=delimiter)))
    assert [question.text for _, question, _ in found] == [row[1] for row in rows[1:]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("in/a.png,Red, or blue?,,x", "It has 5 cells and the header 4"),
        (",Why?", "It has 0 images"),
        ("in/a.png,", "question is empty"),
        ("in/a.png,Which?,only one", "Give 2 to 26 options"),
        ("http://127.0.0.1:9/a.png,Why?", "URLs in a table are not fetched"),
    ],
)
def test_unusable_row_is_named_and_the_others_stay(folder, line, cause):
    *rest, unusable = rows_of(saved(folder, "bad.csv", delimited([["Title"], HEADER, *CELLS]) + line))
    assert rest == CLEAN
    assert unusable.startswith("bad.csv, line 7: ")
    assert cause in unusable


@pytest.mark.parametrize(
    ("name", "text", "encoding", "cause"),
    [
        ("a.csv", "image,question\na.png,Qué?", "cp1252", "line 2 is not UTF-8"),
        ("a.csv", "picture,ask\na.png,Q", "utf-8", "no header with the columns"),
        ("a.csv", "image,question,Question\n", "utf-8", "two columns are named `question`"),
        ("a.csv", 'image,question\na.png,"Open\nb.png,Next', "utf-8", 'line 2: a cell starts with "'),
        ("a.json", '[{"image":\n"a.png",}]', "utf-8", "line 2 is not valid JSON"),
        ("a.json", "3", "utf-8", "holds no list"),
        ("a.xlsx", "image,question", "utf-8", "not an Excel workbook"),
        ("a.parquet", "image,question", "utf-8", "not a Parquet file"),
        ("a.docx", "", "utf-8", "Name it .csv"),
    ],
)
def test_unreadable_file_names_the_cause(tmp_path, name, text, encoding, cause):
    with pytest.raises(DataError, match=cause):
        rows_of(saved(tmp_path, name, text, encoding))


def test_several_images_keep_their_order(folder):
    (folder / "two.jsonl").write_text(json.dumps({"images": ["in/b.png", "in/a.png"], "question": "Same?"}))
    for file in (
        folder / "two.jsonl",
        saved(folder, "two.csv", "image_1,image_2,image_3,question\nin/b.png,in/a.png,,Same?"),
    ):
        [row] = Source.parse(file).rows()
        assert [decode_image(path).digest for path in row.images] == DIGESTS[::-1]


def test_long_path_is_not_taken_for_base64(folder):
    [row] = Source.parse(saved(folder, "deep.csv", f"image,question\n{'folder/' * 50}a.png,Q")).rows()
    assert row.images[0].name == "a.png"
