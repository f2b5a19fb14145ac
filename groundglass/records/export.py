"""Records as lines of JSON or CSV."""

from collections.abc import Iterable

from groundglass.records.record import Record
from groundglass.spreadsheets import csv_header, csv_lines

_COLUMNS = ["created", *Record.model_fields]
CSV_HEADER = csv_header(_COLUMNS)


def as_json_lines(records: Iterable[Record]) -> str:
    return "".join(record.model_dump_json() + "\n" for record in records)


def as_csv(records: Iterable[Record]) -> str:
    rows = (record.model_dump(mode="json") for record in records)
    return csv_lines([row[column] for column in _COLUMNS] for row in rows)
