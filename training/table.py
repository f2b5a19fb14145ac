"""One table of features and labels, split by image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from groundglass.probes.features import Features
from training.datasets import Dataset
from training.shards import Drawn, Shards

HELD_OUT_ONE_IN = 5
# The sources of drawn images; every other row's is its file's name.
CONTENT_FREE, SPARSE = "/content-free", "/sparse"


def is_held_out(digest: str) -> bool:
    """Decided by the pixels alone, so no build ever trains on an image that another is tested on."""
    return int(digest, 16) % HELD_OUT_ONE_IN == 0


@dataclass(frozen=True)
class Table:
    features: Features
    # By probe: 1, 0, or NaN where the row has no such label.
    labels: dict[str, NDArray[np.float64]]
    images: NDArray[np.str_]
    sources: NDArray[np.str_]

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: NDArray[np.bool_]) -> "Table":
        return Table(
            {name: matrix[rows] for name, matrix in self.features.items()},
            {name: column[rows] for name, column in self.labels.items()},
            self.images[rows],
            self.sources[rows],
        )

    def labelled(self, probe: str) -> "Table":
        return self[~np.isnan(self.labels[probe])]

    def split(self) -> tuple["Table", "Table"]:
        """Training rows, and held-out rows."""
        held_out = np.array([is_held_out(image) for image in self.images], dtype=bool)
        return self[~held_out], self[held_out]


def load_table(dataset: Dataset, shards: Shards, feature_names: Sequence[str]) -> Table:
    rows: list[Features] = []
    labels: list[tuple[bool | None, ...]] = []
    images, sources = [], []
    for group in dataset.groups:
        # Each is taken once, even if two builds that ran together both stored it.
        origins = dict(group.questions)
        undrawn = {True, False}
        for record, features in shards.read(group.digest, feature_names):
            if isinstance(record, Drawn):
                if record.content_free not in undrawn:
                    continue
                undrawn.remove(record.content_free)
                labels.append((None, None, record.content_free))
                sources.append(CONTENT_FREE if record.content_free else SPARSE)
            elif origin := origins.pop(record.question, None):
                labels.append((record.consistent, record.mirage, False))
                sources.append(origin.file.name)
            else:
                continue
            rows.append(features)
            images.append(group.digest)
    columns = np.array(labels, dtype=float).reshape(-1, 3).T
    return Table(
        {name: np.array([row[name] for row in rows], np.float32) for name in feature_names},
        dict(zip(("consistency", "mirage", "content_free"), columns, strict=True)),
        np.array(images),
        np.array(sources),
    )
