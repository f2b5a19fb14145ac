"""What a set of audits shows about the traffic and about the probes."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, Field

from groundglass.probes.measures import Column, Resamples, calibration_error, figure, reliability_bins
from groundglass.probes.metrics import Figure
from groundglass.records.audits import Audit

# Fewer than a build's, because a replica that is serving computes them.
_RESAMPLES = 300
_Z = 1.96


class Bin(BaseModel):
    predicted: float
    observed: float
    audits: int


class Finding(BaseModel):
    rate: Figure = Field(description="The share of audits with the label, among those for which it is decided.")
    auroc: Figure
    calibration_error: float | None
    reliability: list[Bin]


class Findings(BaseModel):
    """Intervals are 95%, and count by image."""

    audits: int
    images: int
    inconsistency: Finding
    mirage: Finding
    accepted: Figure
    accepted_inconsistent: Figure = Field(description="What the stated risk bounds.")


def findings_of(audits: Sequence[Audit]) -> Findings:
    def column(name: str) -> Column:
        return np.array([getattr(audit, name) for audit in audits], float)

    images, inconsistent = np.array([audit.image for audit in audits], str), 1 - column("consistent")
    return Findings(
        audits=len(audits),
        images=len(set(images)),
        inconsistency=_finding(inconsistent, 1 - column("consistency_probability"), images),
        mirage=_finding(column("mirage"), column("mirage_score"), images),
        accepted=_rate(column("accepted"), images),
        accepted_inconsistent=_rate(np.where(column("accepted"), inconsistent, np.nan), images),
    )


def _finding(labels: Column, scores: Column, images: np.ndarray) -> Finding:
    known = ~np.isnan(labels + scores)
    return Finding(
        rate=_rate(labels, images),
        auroc=figure(Resamples(images, _RESAMPLES).auroc(labels, scores)),
        calibration_error=calibration_error(labels[known], scores[known]) if known.any() else None,
        reliability=[Bin(predicted=p, observed=y, audits=rows) for p, y, rows in reliability_bins(labels, scores)],
    )


def _rate(values: Column, images: np.ndarray) -> Figure:
    """Wilson's interval, as if each image were one trial. A bootstrap of a few equal values would claim certainty."""
    if not (known := ~np.isnan(values)).any():
        return Figure(value=None, interval=None)
    sizes = np.unique(images[known], return_counts=True)[1]
    share, n = values[known].mean(), sizes.sum() ** 2 / np.square(sizes).sum()
    centre, half = share + _Z**2 / (2 * n), _Z * np.sqrt(share * (1 - share) / n + _Z**2 / (4 * n**2))
    low, high = (np.array([centre - half, centre + half]) / (1 + _Z**2 / n)).clip(0, 1)
    return Figure(value=share, interval=(low, high))
