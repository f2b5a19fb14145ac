"""Reads a table, in any of the forms in which people save one, as rows of named fields."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from groundglass.data.fields import IMAGE, QUESTION, Fields, field_name, named
from groundglass.errors import DataError, InputError
from groundglass.files import Location

# Each row's place in its file, and its fields or why it has none.
Table = Iterator[tuple[str, Fields | InputError]]

_HEADER_WITHIN = 20
_UNDECODED = re.compile("[\udc80-\udcff]")
_NO_HEADER = "has no header with the columns `image` and `question`"


def read_table(file: Location) -> Table:
    readers = {".csv": _delimited, ".tsv": _delimited, ".txt": _delimited, ".xlsx": _workbook, ".json": _json}
    readers |= {".jsonl": _json_lines, ".ndjson": _json_lines, ".parquet": _parquet}
    if not (reader := readers.get(file.suffix.lower())):
        raise DataError(f"Cannot tell what {file} is. Name it .csv, .tsv, .xlsx, .json, .jsonl or .parquet.")
    try:
        yield from reader(file)
    except OSError as error:
        raise DataError(f"Cannot read {file}: {error.strerror or type(error).__name__}.") from None


def _lines(file: Location) -> Iterator[str]:
    with file.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as text:
        for number, line in enumerate(text, start=1):
            if not line.isascii() and _UNDECODED.search(line):
                raise DataError(f'{file}, line {number} is not UTF-8 text. Save it in UTF-8 (in Excel: "CSV UTF-8").')
            yield line


def _delimited(file: Location) -> Table:
    # A cell may hold a whole image in base64.
    csv.field_size_limit(2**30)
    lines = _lines(file)
    for skipped, line in enumerate(islice(lines, _HEADER_WITHIN)):
        for delimiter in ",;\t|":
            if _is_header(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])):
                return _under_header(file, _records(file, chain([line], lines), delimiter, skipped))
    raise DataError(f"{file} {_NO_HEADER}.")


def _records(file: Location, lines: Iterable[str], delimiter: str, skipped: int) -> Iterator[tuple[str, list[str]]]:
    # Strict, or one unclosed quote would swallow the rows after it.
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), skipped + 1
    try:
        for cells in reader:
            yield f"line {start}", cells
            start = skipped + reader.line_num + 1
    except csv.Error:
        raise DataError(f'{file}, line {start}: a cell starts with " and does not end with it.') from None


def _workbook(file: Location) -> Table:
    from groundglass.data.workbooks import sheets

    found = False
    for name, cells in sheets(file):
        rows = ((f"sheet {name}, " * bool(name) + f"row {number}", row) for number, row in enumerate(cells, start=1))
        if header := next((row for row in islice(rows, _HEADER_WITHIN) if _is_header(row[1])), None):
            found = True
            # Notes beside the table are no part of it.
            within = ((place, row[: len(header[1])]) for place, row in rows)
            yield from _under_header(file, chain([header], within))
    if not found:
        raise DataError(f"{file} {_NO_HEADER}.")


def _is_header(cells: Sequence[object]) -> bool:
    names = {field_name(cell) for cell in cells}
    return not names.isdisjoint(QUESTION) and any(name in IMAGE or name.startswith("image") for name in names)


def _under_header(file: Location, rows: Iterator[tuple[str, Sequence[object]]]) -> Table:
    place, header = next(rows)
    names = list(map(field_name, header))
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise DataError(f"{file}, {place}: two columns are named `{twice}`.")
    for place, cells in rows:
        if any(str(cell).strip() for cell in cells[len(names) :]):
            cause = f"It has {len(cells)} cells and the header {len(names)}. Put quotes around text with a separator."
            yield place, InputError(cause)
        elif any(str(cell).strip() for cell in cells):
            yield place, dict(zip(names, cells, strict=False))


def _json_lines(file: Location) -> Table:
    for number, line in enumerate(_lines(file), start=1):
        if line.strip():
            try:
                value = json.loads(line)
            except ValueError:
                value = None
            yield f"line {number}", _fields(value)


def _json(file: Location) -> Table:
    try:
        document = json.loads("".join(_lines(file)))
    except json.JSONDecodeError as error:
        # POPE's files are JSON Lines under this name.
        if error.msg == "Extra data":
            return _json_lines(file)
        raise DataError(f"{file}, line {error.lineno} is not valid JSON: {error.msg}.") from None
    return ((f"item {number}", _fields(item)) for number, item in enumerate(_items(file, document), start=1))


def _items(file: Location, document: Any) -> Iterable[Any]:
    if isinstance(document, list):
        return document
    if isinstance(document, dict):
        question = next((value for name, value in named(document).items() if name in QUESTION), None)
        if isinstance(question, str):
            return [document]
        # By column, as pandas writes it.
        if isinstance(question, dict) and all(isinstance(column, dict) for column in document.values()):
            return ({name: column.get(row) for name, column in document.items()} for row in question)
        if lists := [value for value in document.values() if isinstance(value, list)]:
            return document.get("questions") or max(lists, key=len)
        if all(isinstance(value, dict) for value in document.values()):
            return ({"id": key} | value for key, value in document.items())
    raise DataError(f'{file} holds no list of objects such as {{"image": "a.jpg", "question": "What?"}}.')


def _fields(value: object) -> Fields | InputError:
    if isinstance(value, dict):
        return named(value)
    return InputError('Expected one JSON object, such as {"image": "a.jpg", "question": "What?"}.')


def _parquet(file: Location) -> Table:
    from pyarrow import ArrowException, parquet

    try:
        with file.open("rb") as stream:
            batches = parquet.ParquetFile(stream).iter_batches(batch_size=256)
            yield from numbered(row for batch in batches for row in batch.to_pylist())
    except ArrowException as error:
        raise DataError(f"{file} is not a Parquet file, or is damaged ({error}).") from None


def numbered(rows: Iterable[dict[str, Any]]) -> Table:
    return ((f"row {number}", named(row)) for number, row in enumerate(rows, start=1))
