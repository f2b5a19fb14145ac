"""A dataset's questions, grouped by image."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from groundglass.data.sources import Origin, Row, Source
from groundglass.errors import InputError
from groundglass.files import Location
from groundglass.images import Picture, decode_image
from groundglass.images.decode import read_file
from groundglass.prompts import Question


@dataclass
class ImageGroup:
    """The distinct questions about one image, or several shown together, under whatever file names they appear."""

    digests: tuple[str, ...]
    paths: tuple[Location, ...]
    questions: dict[Question, Origin] = field(default_factory=dict)

    @property
    def digest(self) -> str:
        """The first image's, which decides the fold."""
        return self.digests[0]

    @property
    def key(self) -> str:
        return self.digest if len(self.digests) == 1 else hashlib.sha256(" ".join(self.digests).encode()).hexdigest()

    def pictures(self) -> list[Picture]:
        return [decode_image(read_file(path)) for path in self.paths]


@dataclass
class Dataset:
    groups: list[ImageGroup] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    # Each row that cannot be used, with its cause.
    skipped: list[str] = field(default_factory=list)


def read_dataset(data: Sequence[str | Path], limit: int | None = None, images: str | None = None) -> Dataset:
    """Take up to `limit` questions, image by image, in a shuffled order that every run shares.

    Whole images make the most of each encoded one, and a larger limit extends a smaller one's work.
    """
    dataset = Dataset(sources=[Source.parse(each, images) for each in data])
    rows: dict[tuple[Location, ...], list[Row]] = defaultdict(list)
    for row in (row for source in dataset.sources for row in source.rows()):
        if isinstance(row, Row):
            rows[row.images].append(row)
        else:
            dataset.skipped.append(str(row))

    groups: dict[tuple[str, ...], ImageGroup] = {}
    taken = 0
    for paths in sorted(rows, key=lambda paths: hashlib.sha256(ascii(paths[0].name).encode()).digest()):
        if taken == limit:
            break
        try:
            digests = tuple(decode_image(read_file(path)).digest for path in paths)
        except InputError as error:
            dataset.skipped += [f"{row.origin}: {error}" for row in rows[paths]]
            continue
        group = groups.setdefault(digests, ImageGroup(digests, paths))
        for origin, question, _ in rows[paths]:
            if question not in group.questions and taken != limit:
                group.questions[question] = origin
                taken += 1
    dataset.groups = list(groups.values())
    return dataset
