"""The consistency threshold at which accepted answers meet a stated risk, by a finite-sample bound over images."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

# Each candidate is 1 less this multiple of the risk, and may spend this share of the allowed error. None is lower
# than 1 - risk: hard answers would then ride on easy ones, and the risk would hold only for this mix of questions.
_CANDIDATES = ((1, 0.8), (0.5, 0.1), (0.25, 0.1))
# Shares of the largest stake that cannot be lost whole.
_STAKES = np.array([0.5, 0.9])


@dataclass(frozen=True, eq=False)
class Calibration:
    """Answers that were scored by probes which had not seen their image."""

    # Numbered from 0.
    images: NDArray[np.intp]
    consistent: NDArray[np.bool_]
    # By way of verifying. 0 for an answer that would be reviewed for another reason.
    scores: dict[str, NDArray[np.float64]]
    # How many of the first rows a refresh took over from its parent, having too few of its own.
    inherited: int = 0

    def followed_by(self, later: Calibration) -> Calibration:
        return Calibration(
            np.r_[self.images, later.images + self.images.max() + 1],
            np.r_[self.consistent, later.consistent],
            {mode: np.r_[scores, later.scores[mode]] for mode, scores in self.scores.items()},
            inherited=len(self.images),
        )


@lru_cache(32)
def threshold(calibration: Calibration, verify: str, risk: float, confidence: float) -> float | None:
    """The lowest candidate that passes its test (Learn then Test, with Bonferroni's split), or None."""
    for multiple, share in _CANDIDATES:
        accepted = calibration.scores[verify] > (candidate := 1 - multiple * risk)
        # A parent's good rows must not outvote the traffic that its refresh was made for.
        own = calibration.consistent[calibration.inherited :][accepted[calibration.inherited :]]
        if (~own).sum() <= risk * len(own) and _log_evidence(calibration, accepted, risk) >= -np.log(
            share * (1 - confidence)
        ):
            return candidate
    return None


def _log_evidence(calibration: Calibration, accepted: NDArray[np.bool_], risk: float) -> float:
    """A bet, image by image, against the risk being exceeded. If it is, the winnings reach w with a chance under 1/w.

    Answers about one image are not independent, and none may weigh more than the median image's questions.
    """
    images = calibration.images
    counts, changed = np.bincount(images, accepted), np.bincount(images, accepted & ~calibration.consistent)
    weights = np.minimum(counts / np.median(np.bincount(images)), 1)
    excess = weights * (changed / np.maximum(counts, 1) - risk)
    winnings = np.log1p(-np.outer(_STAKES / (1 - risk), excess)).sum(axis=1)
    return float(logsumexp(winnings) - np.log(len(_STAKES)))
