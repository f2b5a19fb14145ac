"""Ranking, calibration and intervals. Intervals resample images, because an image's rows are not independent."""

import numpy as np
from numpy.typing import NDArray

from groundglass.probes.metrics import Figure

RESAMPLES = 1000
CALIBRATION_BINS = 10
# Of the weights that are in memory at once.
_BLOCK = 2**20

Column = NDArray[np.float64]
Rows = NDArray[np.bool_]


class Resamples:
    """Each measure gives its value on the rows themselves, and then on each resample. It leaves out rows with a NaN.

    Measures from one instance are paired, so they can be subtracted or averaged.
    """

    def __init__(self, images: NDArray[np.str_], count: int | None = None) -> None:
        distinct, self._image = np.unique(images, return_inverse=True)
        rng, size = np.random.default_rng(0), len(distinct)
        self._times_drawn = np.ones((1 + (RESAMPLES if count is None else count), size), np.uint8)
        for times in self._times_drawn[1:] if size else ():
            times[:] = np.bincount(rng.integers(size, size=size), minlength=size)

    def mean(self, values: Column | Rows, rows: Rows | bool = True) -> Column:
        known = rows & ~np.isnan(values)
        image, size = self._image[known], self._times_drawn.shape[1]
        sums = np.c_[np.bincount(image, values[known], size), np.bincount(image, minlength=size)].astype(float)
        totals, counts = np.concatenate([times @ sums for times in self._blocks(size)]).T
        return _ratio(totals, counts)

    def auroc(self, labels: Column, scores: Column, rows: Rows | bool = True) -> Column:
        known = np.flatnonzero(rows & ~np.isnan(labels) & ~np.isnan(scores))
        if not len(known):
            return np.full(len(self._times_drawn), np.nan)
        order = known[np.argsort(scores[known])]
        ties, positive = np.unique(scores[order], return_index=True)[1], labels[order] == 1
        areas = []
        for times in self._blocks(len(order)):
            weights = times[:, self._image[order]]
            ups, downs = (np.add.reduceat(weights * own, ties, axis=1, dtype=float) for own in (positive, ~positive))
            areas.append(
                _ratio((ups * (downs.cumsum(axis=1) - downs / 2)).sum(axis=1), ups.sum(axis=1) * downs.sum(axis=1))
            )
        return np.concatenate(areas)

    def balanced_accuracy(self, labels: Column, logits: Column, rows: Rows | bool = True) -> Column:
        known = rows & ~np.isnan(logits)
        return (self.mean(logits > 0, known & (labels == 1)) + self.mean(logits <= 0, known & (labels == 0))) / 2

    def _blocks(self, width: int) -> list[NDArray[np.uint8]]:
        step = max(1, _BLOCK // max(1, width))
        return [self._times_drawn[start : start + step] for start in range(0, len(self._times_drawn), step)]


def auroc(labels: Column, scores: Column) -> float:
    """NaN if a single class remains."""
    return float(Resamples(np.zeros(len(labels), "U1"), count=0).auroc(labels, scores)[0])


def _bins(probabilities: Column) -> NDArray[np.intp]:
    return (probabilities * CALIBRATION_BINS).clip(max=CALIBRATION_BINS - 1).astype(np.intp)


def reliability_bins(labels: Column, probabilities: Column) -> list[tuple[float, float, int]]:
    """For each bin that has rows: the mean probability, the share with the label, and the rows. NaN is left out."""
    known = ~np.isnan(labels + probabilities)
    y, p, bins = labels[known], probabilities[known], _bins(probabilities[known])
    return [(p[rows].mean(), y[rows].mean(), int(rows.sum())) for rows in (bins == own for own in np.unique(bins))]


def calibration_error(labels: Column, probabilities: Column) -> float:
    return float(np.abs(np.bincount(_bins(probabilities), labels - probabilities)).sum() / len(labels))


def figure(values: Column) -> Figure:
    """From a measure of `Resamples`: its value, and the central 95% of those resamples that have one."""
    if np.isnan(values[1:]).all():
        return Figure(value=None if np.isnan(values[0]) else float(values[0]), interval=None)
    low, high = np.nanpercentile(values[1:], [2.5, 97.5])
    return Figure(value=float(values[0]), interval=(float(low), float(high)))


def _ratio(numerators: Column, denominators: Column) -> Column:
    return numerators / np.where(denominators > 0, denominators, np.nan)
