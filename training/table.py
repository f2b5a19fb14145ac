"""One table of features and labels, split by image."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from groundglass.answers import normalise
from groundglass.data.groups import ImageGroup
from groundglass.data.sources import Origin
from groundglass.labels import Observation
from groundglass.probes.features import Features
from groundglass.probes.measures import Column, Rows
from training.shards import Drawn, Record, Shards, distinct_rows

FOLDS = 5
# The sources of drawn images; every other row's is its file's name.
CONTENT_FREE, SPARSE = "/content-free", "/sparse"
# Columns that every table has. `correct` says whether a short answer is the dataset's, and is never trained on.
_ALWAYS = ("content_free", "consistency", "mirage", "correct")


def fold_of(digest: str) -> int:
    """Decided by the pixels alone, so no build ever trains on an image that another is tested on."""
    return int(digest, 16) % FOLDS


def is_held_out(digest: str) -> bool:
    return fold_of(digest) == 0


class Entry(NamedTuple):
    features: Features
    labels: dict[str, float]
    image: str
    source: str
    text: str = ""


@dataclass(frozen=True)
class Table:
    features: Features
    # Those of `Observation.labels`, and others. NaN where the row has no such label.
    labels: dict[str, Column]
    images: NDArray[np.str_]
    sources: NDArray[np.str_]
    # The question and the reply, for the control that sees nothing else.
    texts: NDArray[np.object_]

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> Table:
        rows = list(entries)
        labels = dict.fromkeys([*_ALWAYS, *(name for row in rows for name in row.labels)])
        features = rows[0].features if rows else {}
        return cls(
            {name: np.array([row.features[name] for row in rows], np.float32) for name in features},
            {name: np.array([row.labels.get(name, np.nan) for row in rows], float) for name in labels},
            np.array([row.image for row in rows], str),
            np.array([row.source for row in rows], str),
            np.array([row.text for row in rows], object),
        )

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Rows | NDArray[np.intp]) -> Table:
        return Table(
            {name: matrix[rows] for name, matrix in self.features.items()},
            {name: column[rows] for name, column in self.labels.items()},
            self.images[rows],
            self.sources[rows],
            self.texts[rows],
        )

    def with_features(self, names: Sequence[str]) -> Table:
        return replace(self, features={name: self.features[name] for name in names})

    def entries(self, feature_names: Sequence[str]) -> Iterator[Entry]:
        for row in range(len(self)):
            features = {name: self.features[name][row] for name in feature_names}
            labels = {name: column[row] for name, column in self.labels.items()}
            yield Entry(features, labels, self.images[row], self.sources[row], self.texts[row])

    def has(self, label: str) -> Rows:
        return ~np.isnan(self.labels[label]) if label in self.labels else np.zeros(len(self), bool)

    def real(self) -> Rows:
        """Answers about real images. Those that were labelled without variants have no consistency label."""
        return self.has("log_odds")

    def where(self, flag: str) -> Rows:
        """The rows in which an output statistic, such as `is_free`, is set."""
        return np.asarray(self.features[f"output.{flag}"][:, 0] == 1)

    def from_chat(self) -> Rows:
        return self.where("is_free") | self.where("has_system")

    def labelled(self, label: str) -> Table:
        return self[self.has(label)]

    def one_row_per_image(self) -> Table:
        """For an image's own states, which no question changes. A drawn image counts apart from the real one."""
        drawn = np.where(np.isin(self.sources, (CONTENT_FREE, SPARSE)), self.sources, "")
        return self[np.unique(np.c_[self.images, drawn], axis=0, return_index=True)[1]]

    def in_fold(self, fold: int) -> Rows:
        return np.asarray(self._folds == fold)

    @cached_property
    def _folds(self) -> NDArray[np.intp]:
        return np.array([fold_of(image) for image in self.images], int)

    def split(self) -> tuple[Table, Table]:
        """Training rows, and held-out rows."""
        return self[~self.in_fold(0)], self[self.in_fold(0)]

    def validation_folds(self) -> Iterator[Rows]:
        """The inner folds, for every choice that is made within training images. They have equally many images."""
        _, image = np.unique(self.images, return_inverse=True)
        return (image % FOLDS == fold for fold in range(FOLDS))


def stored_entries(
    group: ImageGroup, shards: Shards[Record], feature_names: Sequence[str]
) -> Iterator[tuple[Record, Entry]]:
    for record, features in distinct_rows(shards, group.key, feature_names):
        if isinstance(record, Drawn):
            yield record, drawn_entry(record, features, group.digest)
        elif origin := group.questions.get(record.question):
            labels = record.labels() | {"content_free": 0.0} | _correctness(record, origin)
            yield (
                record,
                Entry(features, labels, group.digest, origin.source, f"{record.question.prompt}\n{record.reply}"),
            )


def drawn_entry(drawn: Drawn, features: Features, image: str) -> Entry:
    source = CONTENT_FREE if drawn.content_free else SPARSE
    return Entry(features, {"content_free": float(drawn.content_free)}, image, source)


def _correctness(seen: Observation, origin: Origin) -> dict[str, float]:
    question = seen.question
    reference = None if question.from_chat else origin.reference(question)
    return {} if reference is None else {"correct": float(normalise(seen.reply, question.options) == reference)}
