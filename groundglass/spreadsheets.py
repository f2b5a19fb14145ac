"""CSV that a spreadsheet opens as it was meant."""

import csv
import json
from collections.abc import Iterable
from io import StringIO


def csv_header(columns: Iterable[str]) -> str:
    """With a byte-order mark, or Excel reads the file in a local code page."""
    return "\ufeff" + csv_lines([columns])


def csv_lines(rows: Iterable[Iterable[object]]) -> str:
    text = StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run it as a formula.
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
