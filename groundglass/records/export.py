"""Records as lines of JSON or CSV."""

import csv
import json
from collections.abc import Iterable
from io import StringIO

from groundglass.records.record import Record

_COLUMNS = ["created", *Record.model_fields]
# With a byte-order mark, or Excel reads the file in a local code page.
CSV_HEADER = "\ufeff" + ",".join(_COLUMNS) + "\r\n"


def as_json_lines(records: Iterable[Record]) -> str:
    return "".join(record.model_dump_json() + "\n" for record in records)


def as_csv(records: Iterable[Record]) -> str:
    text = StringIO()
    rows = (record.model_dump(mode="json") for record in records)
    csv.writer(text).writerows([_cell(row[column]) for column in _COLUMNS] for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run it as a formula.
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
