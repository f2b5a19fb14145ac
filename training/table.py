"""One table of features and labels, split by image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from groundglass.answers import normalise
from groundglass.labels import Observation
from groundglass.probes.features import Features
from training.datasets import Dataset, Origin
from training.shards import Drawn, Shards

FOLDS = 5
# The sources of drawn images; every other row's is its file's name.
CONTENT_FREE, SPARSE = "/content-free", "/sparse"

Column = NDArray[np.float64]
Rows = NDArray[np.bool_]


def fold_of(digest: str) -> int:
    """Decided by the pixels alone, so no build ever trains on an image that another is tested on."""
    return int(digest, 16) % FOLDS


def is_held_out(digest: str) -> bool:
    return fold_of(digest) == 0


class _Labels(NamedTuple):
    content_free: bool
    consistency: bool | None = None
    mirage: bool | None = None
    # Whether a short answer equals the dataset's. It is reported, and never trained on.
    correct: bool | None = None
    # The log-odds of the answer on the original, on its least kind variant, and without the image.
    log_odds: float | None = None
    least_log_odds: float | None = None
    blind_log_odds: float | None = None


@dataclass(frozen=True)
class Table:
    features: Features
    # By the names in `_Labels`. NaN where the row has no such label.
    labels: dict[str, Column]
    images: NDArray[np.str_]
    sources: NDArray[np.str_]
    # The question and the reply, for the control that sees nothing else.
    texts: NDArray[np.object_]

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Rows | NDArray[np.intp]) -> "Table":
        return Table(
            {name: matrix[rows] for name, matrix in self.features.items()},
            {name: column[rows] for name, column in self.labels.items()},
            self.images[rows],
            self.sources[rows],
            self.texts[rows],
        )

    def has(self, label: str) -> Rows:
        return np.asarray(~np.isnan(self.labels[label]))

    def where(self, flag: str) -> Rows:
        """The rows in which an output statistic, such as `is_free`, is set."""
        return np.asarray(self.features[f"output.{flag}"][:, 0] == 1)

    def from_chat(self) -> Rows:
        return self.where("is_free") | self.where("has_system")

    def labelled(self, label: str) -> "Table":
        return self[self.has(label)]

    def one_row_per_image(self) -> "Table":
        """For an image's own states, which no question changes. A drawn image counts apart from the real one."""
        drawn = np.where(np.isin(self.sources, (CONTENT_FREE, SPARSE)), self.sources, "")
        return self[np.unique(np.c_[self.images, drawn], axis=0, return_index=True)[1]]

    def in_fold(self, fold: int) -> Rows:
        return np.array([fold_of(image) == fold for image in self.images], dtype=bool)

    def split(self) -> tuple["Table", "Table"]:
        """Training rows, and held-out rows."""
        return self[~self.in_fold(0)], self[self.in_fold(0)]

    def validation_folds(self) -> Iterator[Rows]:
        """The inner folds, for every choice that is made within training images. They have equally many images."""
        _, image = np.unique(self.images, return_inverse=True)
        return (image % FOLDS == fold for fold in range(FOLDS))


def load_table(dataset: Dataset, shards: Shards, feature_names: Sequence[str]) -> Table:
    rows: list[Features] = []
    labels: list[_Labels] = []
    images, sources, texts = [], [], []
    for group in dataset.groups:
        # Each is taken once, even if two builds that ran together both stored it.
        origins = dict(group.questions)
        undrawn = {True, False}
        for record, features in shards.read(group.digest, feature_names):
            if isinstance(record, Drawn):
                if record.content_free not in undrawn:
                    continue
                undrawn.remove(record.content_free)
                labels.append(_Labels(record.content_free))
                sources.append(CONTENT_FREE if record.content_free else SPARSE)
                texts.append(record.reply)
            elif origin := origins.pop(record.question, None):
                labels.append(_labels_of(record, origin))
                sources.append(origin.file.name)
                texts.append(f"{record.question.prompt}\n{record.reply}")
            else:
                continue
            rows.append(features)
            images.append(group.digest)
    columns = np.array(labels, dtype=float).reshape(-1, len(_Labels._fields)).T
    return Table(
        {name: np.array([row[name] for row in rows], np.float32) for name in feature_names},
        dict(zip(_Labels._fields, columns, strict=True)),
        np.array(images),
        np.array(sources),
        np.array(texts, dtype=object),
    )


def _labels_of(seen: Observation, origin: Origin) -> _Labels:
    question = seen.question
    reference = origin.reference(question) if question.style == "short" and not question.system else None
    correct = None if reference is None else normalise(seen.reply, question.options) == reference
    passes = (seen.log_probabilities, seen.blind_log_probabilities, *seen.variant_log_probabilities.values())
    own, blind, *variants = seen.answer_log_odds(*passes)
    return _Labels(False, seen.consistent, seen.mirage, correct, own, min(variants), blind)
