"""Whatever `--data` names, as rows. One that cannot be used comes with its cause."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from io import BufferedReader
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple, cast

from groundglass.answers import normalise
from groundglass.conversation import MAX_IMAGES
from groundglass.data.fields import ID, IMAGE, QUESTION, Fields, answer_of, as_list, as_text, first, options_of
from groundglass.data.hub import BENCHMARKS, Benchmark, read_benchmark
from groundglass.data.image_files import ImageFiles
from groundglass.data.schemas import adapt, with_annotations, without_options
from groundglass.data.tables import read_table
from groundglass.errors import DataError, InputError
from groundglass.files import Location, locate
from groundglass.prompts import Question, Style, clean

_NAMED = re.compile(r"([\w-]+)(?::([\w+\[\]:%]+))?(?:=(.+))?")


@dataclass(frozen=True)
class Origin:
    """Where a row is, and what it says beside its question."""

    source: str
    place: str
    answer: str | None = None
    id: str | None = None
    paraphrases: tuple[str, ...] = ()
    # Rows with the same one are paraphrases of each other.
    link: str | None = None
    image_reliant: bool | None = None

    def reference(self, question: Question) -> str | None:
        """The dataset's own answer, in the form in which replies are compared."""
        if self.answer is None or self.answer in question.options:
            return self.answer
        return normalise(self.answer, question.options)

    def __str__(self) -> str:
        return f"{self.source}, {self.place}"


class Row(NamedTuple):
    origin: Origin
    question: Question
    images: tuple[Location, ...]


class Unusable(NamedTuple):
    origin: Origin
    cause: str

    def __str__(self) -> str:
        return f"{self.origin}: {self.cause}"


@dataclass(frozen=True)
class Source:
    name: str
    content: Location | Benchmark
    images: Location | None = None

    @classmethod
    def parse(cls, given: str | Path, images: str | None = None) -> Source:
        """A file, or `NAME[:SPLIT][=FILE or REPOSITORY]`."""
        folder, named = locate(images) if images else None, _NAMED.fullmatch(str(given))
        if isinstance(folder, Path) and not folder.is_dir():
            raise DataError(f"--images: {folder} is not a folder.")
        if not named or not (known := BENCHMARKS.get(name := re.sub(r"[_\s]", "-", named[1].lower()))):
            file = locate(given)
            if not file.suffix and not file.exists():
                raise DataError(f"{given} is neither a file nor one of the benchmarks: {', '.join(BENCHMARKS)}.")
            return cls(file.name, file, folder)
        _, split, other = named.groups()
        if other and (file := locate(other)).is_file():
            return cls(name, file, folder)
        return cls(name, known._replace(repository=other or known.repository, split=split or known.split), folder)

    @property
    def sha256(self) -> str:
        """Of the file, or of the benchmark's address."""
        if isinstance(self.content, Benchmark):
            return hashlib.sha256(repr(tuple(self.content)).encode()).hexdigest()
        with self.content.open("rb") as file:
            return hashlib.file_digest(cast(BufferedReader, file), "sha256").hexdigest()

    def rows(self) -> Iterator[Row | Unusable]:
        if isinstance(self.content, Benchmark):
            files = ImageFiles(self.images or Path())
            table = read_benchmark(self.name, self.content, files)
        else:
            files = ImageFiles(self.images or self.content.parent)
            table = with_annotations(self.content, read_table(self.content))
        for place, fields in table:
            origin = Origin(self.name, place)
            try:
                if isinstance(fields, InputError):
                    raise fields
                origin = replace(origin, id=as_text(first(fields, ID)))
                yield _row(origin, adapt(without_options(fields) if self.name == "aokvqa-open" else fields), files)
            except InputError as error:
                yield Unusable(origin, str(error))


def _row(origin: Origin, fields: Fields, files: ImageFiles) -> Row:
    if (text := as_text(first(fields, QUESTION))) is None:
        raise InputError("The question is empty or missing.")
    numbered = takewhile(fields.__contains__, (f"image_{number}" for number in count(1)))
    given = first(fields, IMAGE)
    # Only a list is split, because base64 may be wrapped.
    cells = as_list(given) if not isinstance(given, str) or given.lstrip().startswith("[") else [given]
    cells = cells or [cell for name in numbered if (cell := first(fields, [name]))]
    if not 1 <= len(cells) <= MAX_IMAGES:
        raise InputError(f"It has {len(cells)} images, and a row takes 1 to {MAX_IMAGES}.")
    options, style = options_of(fields), (as_text(fields.get("style")) or "short").lower()
    question = Question.parse(text, options, cast(Style, style), as_text(fields.get("system")) or "")
    reliant = (as_text(fields.get("image_reliant")) or "").lower()
    origin = Origin(
        origin.source,
        origin.place,
        (answer := answer_of(fields, options)) and " ".join(clean(answer).split()),
        origin.id,
        tuple(clean(str(each)) for each in as_list(fields.get("paraphrases"))),
        as_text(fields.get("linked_id")),
        reliant in ("yes", "true", "1") if reliant else None,
    )
    return Row(origin, question, tuple(map(files.find, cells)))
