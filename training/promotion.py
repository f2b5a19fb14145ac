"""Whether new probes should replace the serving ones."""

from typing import NamedTuple

import numpy as np

from groundglass.decision import consistency_threshold
from groundglass.probes.measures import Column, Resamples, Rows, figure
from groundglass.probes.scores import Probes, Scores
from groundglass.settings import Settings
from training.table import FOLDS, Table

# A bootstrap over fewer images gives intervals that are far too narrow.
MIN_HELD_OUT_IMAGES = 10
# What a refresh may lose on the reference set. A few hundred rows cannot tell less from chance.
AUROC_TOLERANCE, BRIER_TOLERANCE = 0.02, 0.01


class Verdict(NamedTuple):
    promote: bool
    reason: str


class _Gains:
    """Of the new scores over the serving ones, by score, on the rows and on each resample."""

    def __init__(
        self, table: Table, new: Scores, serving: Scores, rows: Rows | bool = True, by_fold: bool = False
    ) -> None:
        resamples = Resamples(table.images)
        self.auroc: dict[str, Column] = {}
        self.brier: dict[str, Column] = {}
        for score, ours, theirs in zip(Scores._fields, new, serving, strict=True):
            labels = table.labels[score]
            # Within folds, which have a fit each. Pooled, a fold with many positives is ranked by a fit that saw few.
            parts = (rows & table.in_fold(fold) for fold in range(FOLDS)) if by_fold else [rows]
            gains = [resamples.auroc(labels, ours, own) - resamples.auroc(labels, theirs, own) for own in parts]
            self.auroc[score] = np.ma.masked_invalid(gains).mean(axis=0).filled(np.nan)
            self.brier[score] = resamples.mean(np.square(labels - theirs) - np.square(labels - ours), rows)
        empty = table.labels["content_free"] == 1
        self.misses_blanks = (new.mirage[empty] > 0.5).sum() < (serving.mirage[empty] > 0.5).sum()

    def verdict(self, measure: str, gains: dict[str, Column], on: str) -> Verdict:
        """Clearly better: the paired interval of the mean gain is above zero, and nothing is clearly worse."""
        if self.misses_blanks:
            return Verdict(False, "it flags fewer content-free images")
        for score, gain in self.auroc.items():
            if (interval := figure(gain).interval) and interval[1] < 0:
                return Verdict(False, f"its {score} AUROC is clearly lower on {on}")
        if not (interval := figure(np.mean(list(gains.values()), axis=0)).interval):
            return Verdict(False, f"the {on} have a single class")
        judgement = "clearly" if interval[0] > 0 else "not clearly"
        figures = f"mean {measure} gain {interval[0]:+.3f} to {interval[1]:+.3f}, 95% interval"
        return Verdict(interval[0] > 0, f"it is {judgement} better on {on} ({figures})")


def compare(new: Probes, serving: Probes, held_out: Table) -> Verdict:
    if (images := len(set(held_out.images))) < MIN_HELD_OUT_IMAGES:
        return Verdict(False, f"a comparison takes {MIN_HELD_OUT_IMAGES} held-out images, and there are {images}")
    gains = _Gains(held_out, new.score(held_out.features), serving.score(held_out.features))
    return gains.verdict("AUROC", gains.auroc, "held-out images")


def compare_refresh(table: Table, new: Scores, serving: Scores, audits: Rows) -> Verdict:
    """By the Brier score, because on new traffic calibration is lost sooner than ranking."""
    retained = _Gains(table, new, serving, ~audits, by_fold=True)
    for score in Scores._fields:
        auroc, brier = retained.auroc[score][0], retained.brier[score][0]
        if auroc < -AUROC_TOLERANCE or brier < -BRIER_TOLERANCE:
            changes = f"AUROC {auroc:+.3f}, Brier score {-brier:+.3f}"
            return Verdict(False, f"its {score} score is worse on the reference set ({changes})")
    gains = _Gains(table, new, serving, audits, by_fold=True)
    return gains.verdict("Brier score", gains.brier, "held-out audits")


def unless_threshold_is_lost(verdict: Verdict, new: Probes, serving: Probes, settings: Settings) -> Verdict:
    """Better scores are no gain to a service that then sends every answer to review."""
    ours, theirs = (consistency_threshold(probes, None, settings) for probes in (new, serving))
    if verdict.promote and ours is None and theirs is not None:
        return Verdict(False, f"{verdict.reason}, but it would accept no answer at a risk of {settings.risk:g}")
    return verdict
