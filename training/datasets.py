"""Reads questions from JSON Lines files and groups them by image."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from pydantic import BaseModel, JsonValue, ValidationError

from groundglass.answers import normalise
from groundglass.errors import DataError, InputError
from groundglass.images import decode_image
from groundglass.prompts import Question, Style


class _Line(BaseModel, coerce_numbers_to_str=True):
    image: str
    question: str
    options: list[str] | None = None
    style: str | None = None
    system: str | None = None
    answer: JsonValue = None


@dataclass(frozen=True)
class Origin:
    file: Path
    line: int
    answer: str | None = None

    def reference(self, question: Question) -> str | None:
        """The dataset's own answer, in the form in which replies are compared."""
        if self.answer is None or self.answer in question.options:
            return self.answer
        return normalise(self.answer, question.options)

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"


@dataclass
class ImageGroup:
    """The distinct questions about one image, under whatever file names it appears."""

    digest: str
    path: Path
    questions: dict[Question, Origin] = field(default_factory=dict)


@dataclass
class Dataset:
    groups: list[ImageGroup] = field(default_factory=list)
    # Each row that cannot be used, with its cause.
    skipped: list[str] = field(default_factory=list)


def read_dataset(files: Sequence[Path], limit: int | None = None) -> Dataset:
    """Take up to `limit` questions, image by image, in a shuffled order that every run shares.

    Whole images make the most of each encoded one, and a larger limit extends a smaller one's work.
    """
    dataset = Dataset()
    rows: dict[Path, list[tuple[Question, Origin]]] = defaultdict(list)
    for file in files:
        for path, question, origin in _read_rows(file, dataset.skipped):
            rows[path].append((question, origin))

    groups: dict[str, ImageGroup] = {}
    taken = 0
    for path in sorted(rows, key=lambda path: hashlib.sha256(ascii(path.name).encode()).digest()):
        if taken == limit:
            break
        try:
            digest = decode_image(path).digest
        except InputError as error:
            dataset.skipped += [f"{origin}: {error}" for _, origin in rows[path]]
            continue
        group = groups.setdefault(digest, ImageGroup(digest, path))
        for question, origin in rows[path]:
            if question not in group.questions and taken != limit:
                group.questions[question] = origin
                taken += 1
    dataset.groups = list(groups.values())
    return dataset


def _read_rows(file: Path, skipped: list[str]) -> Iterator[tuple[Path, Question, Origin]]:
    try:
        lines = file.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise DataError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise DataError(f"{file} is not UTF-8 text. Save it as JSON Lines in UTF-8.") from None
    for number, text in enumerate(lines, start=1):
        if not text.strip():
            continue
        try:
            line = _parse_line(text)
            style = cast(Style, (line.style or "").strip().lower() or "short")
            question = Question.parse(line.question, line.options or (), style, line.system or "")
        except InputError as error:
            skipped.append(f"{Origin(file, number)}: {error}")
        else:
            origin = Origin(file, number, _as_text(line.answer))
            yield file.parent / line.image.strip().replace("\\", "/"), question, origin


def _as_text(answer: JsonValue) -> str | None:
    if isinstance(answer, bool):
        return "yes" if answer else "no"
    return str(answer).strip() or None if isinstance(answer, str | int | float) else None


def _parse_line(text: str) -> _Line:
    try:
        fields = json.loads(text)
    except ValueError:
        fields = None
    if not isinstance(fields, dict):
        raise InputError('Expected one JSON object on the line, such as {"image": "a.jpg", "question": "What?"}.')
    try:
        return _Line.model_validate({name.strip().lower(): value for name, value in fields.items()})
    except ValidationError as error:
        raise InputError.from_validation(error) from None
