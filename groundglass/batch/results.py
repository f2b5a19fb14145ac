"""A scored table's rows, their files, and their accuracy."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import IO

from pydantic import BaseModel

from groundglass.answers import normalise
from groundglass.commands import SKIPPED_SHOWN, format_figure
from groundglass.data.image_files import shown
from groundglass.data.sources import Row, Unusable
from groundglass.prediction import Prediction, Verification, is_low_consistency, is_mirage
from groundglass.prompts import clean
from groundglass.spreadsheets import csv_header, csv_lines


class Result(BaseModel):
    row: int
    place: str
    id: str | None
    images: list[str] = []
    question: str | None = None
    options: list[str] = []
    reference: str | None = None
    answer: str | None = None
    correct: bool | None = None
    consistency_probability: float | None = None
    mirage_score: float | None = None
    decision: str | None = None
    in_distribution: bool | None = None
    reasons: list[str] = []
    finish_reason: str | None = None
    verification: Verification | None = None
    probe_version: str | None = None
    error: str | None = None

    @classmethod
    def of(cls, number: int, row: Row | Unusable, outcome: Prediction | str) -> Result:
        origin = row.origin
        fields: dict[str, object] = {"row": number, "place": origin.place, "id": origin.id and clean(origin.id)}
        if isinstance(row, Row):
            question, images = row.question, [clean(shown(path)) for path in row.images]
            fields |= {"images": images, "question": question.text, "options": question.options}
            fields["reference"] = reference = origin.answer
            # A sentence cannot be matched against a word.
            if isinstance(outcome, Prediction) and reference and (question.style == "short" or question.options):
                given = outcome.answer
                answer = given if given in question.options else normalise(given, question.options)
                fields["correct"] = answer == origin.reference(question)
        return cls.model_validate(({"error": clean(outcome)} if isinstance(outcome, str) else dict(outcome)) | fields)


def write_csv(file: IO[bytes], windows: Iterable[list[Result]]) -> None:
    file.write(csv_header(Result.model_fields).encode())
    for results in windows:
        file.write(csv_lines(result.model_dump().values() for result in results).encode())


def write_json_lines(file: IO[bytes], windows: Iterable[list[Result]]) -> None:
    for results in windows:
        file.write("".join(result.model_dump_json() + "\n" for result in results).encode())


def write_parquet(file: IO[bytes], windows: Iterable[list[Result]]) -> None:
    import pyarrow as arrow
    from pyarrow import parquet

    types: dict[object, object] = {int: arrow.int64(), bool | None: arrow.bool_(), float | None: arrow.float64()}
    types[list[str]] = arrow.list_(arrow.string())
    schema = arrow.schema(
        {name: types.get(own.annotation, arrow.string()) for name, own in Result.model_fields.items()}
    )
    with parquet.ParquetWriter(file, schema) as writer:
        for results in windows:
            rows = [result.model_dump() for result in results]
            rows = [row | {"verification": row["verification"] and json.dumps(row["verification"])} for row in rows]
            writer.write_table(arrow.Table.from_pylist(rows, schema))


WRITERS = {".csv": write_csv, ".jsonl": write_json_lines, ".parquet": write_parquet}


class Summary:
    def __init__(self) -> None:
        self.unusable = 0
        self.first_unusable: list[str] = []
        self._rows: Counter[str] = Counter()
        self._judged: Counter[tuple[str, bool | None]] = Counter()

    @property
    def answered(self) -> int:
        return self._rows["All"]

    def counting(self, windows: Iterable[list[Result]]) -> Iterator[list[Result]]:
        for results in windows:
            for result in results:
                self._count(result)
            yield results

    def table(self) -> list[list[str]]:
        rows = [["answers", "rows", "accuracy", "share of the correct answers"]]
        for name, count in self._rows.items():
            right, wrong, all_right = self._judged[name, True], self._judged[name, False], self._judged["All", True]
            shares = (right / (right + wrong) if right + wrong else None, right / all_right if all_right else None)
            rows.append([name, str(count), *(format_figure(share, ".1%") for share in shares)])
        has_references = self._judged["All", True] + self._judged["All", False]
        return rows if has_references else [row[:2] for row in rows]

    def _count(self, result: Result) -> None:
        if result.error:
            self.unusable += 1
            self.first_unusable += [f"{result.place}: {result.error}"] * (self.unusable <= SKIPPED_SHOWN)
            return
        unsteady, mirage = is_low_consistency(result.consistency_probability), is_mirage(result.mirage_score)
        kinds = {
            "All": True,
            "Consistent and grounded": result.mirage_score is not None and not unsteady and not mirage,
            "Low consistency": unsteady,
            "Mirages": mirage,
            "Accepted": result.decision == "accept",
            "Out of distribution": not result.in_distribution,
        }
        for name, holds in kinds.items():
            self._rows[name] += holds
            self._judged[name, result.correct] += holds
