"""Ranking, calibration and intervals. Intervals resample images, because an image's rows are not independent."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

RESAMPLES = 1000
CALIBRATION_BINS = 10

Column = NDArray[np.floating]


def auroc(labels: Column, scores: Column) -> float:
    """Rows labelled NaN are left out. NaN if a single class remains."""
    known = ~np.isnan(labels)
    positive = labels[known] == 1
    positives, negatives = int(positive.sum()), int((~positive).sum())
    if not positives or not negatives:
        return np.nan
    return float((rankdata(scores[known])[positive].mean() - (positives + 1) / 2) / negatives)


def calibration_error(labels: Column, probabilities: Column) -> float:
    bins = np.minimum((probabilities * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, labels - probabilities)).sum() / len(labels))


def resample_by_image(images: NDArray[np.str_]) -> Iterator[NDArray[np.intp]]:
    _, index = np.unique(images, return_inverse=True)
    count = index.max() + 1
    rng = np.random.default_rng(0)
    for _ in range(RESAMPLES):
        times_drawn = np.bincount(rng.integers(count, size=count), minlength=count)
        yield np.repeat(np.arange(len(images)), times_drawn[index])


def interval(values: Sequence[float] | Column) -> tuple[float, float] | None:
    """The central 95%, or None if no resample had both classes."""
    if np.isnan(values).all():
        return None
    low, high = np.nanpercentile(values, [2.5, 97.5])
    return float(low), float(high)
