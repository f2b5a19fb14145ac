"""Gives probes their verifier and their threshold's data, and measures both. A fold's come from the other folds."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import expit

from groundglass.probes.measures import Column, Resamples, Rows, calibration_error, figure
from groundglass.probes.metrics import ALL, MEAN, Decided, Verified
from groundglass.probes.risk import Calibration, threshold
from groundglass.probes.scores import Probes
from groundglass.probes.verifier import Verifier
from groundglass.settings import Settings
from training.evaluation import Validated, files_in_mean, row_sets
from training.reference import REFERENCE
from training.table import FOLDS
from training.verifying import Columns, Replayed, fit_plan, fit_verifier, has_embeddings, replay

OTHER_BUDGETS = (1.25, 1.5, 2.5, 3)


class Deciding:
    def __init__(self, validated: Validated, inherited: Calibration | None = None) -> None:
        self._inherited = inherited
        real = validated.table.has("consistency")
        self._table, predicted = validated.table[real], {name: own[real] for name, own in validated.predicted.items()}
        scores = {name: predicted[name] for name in ("consistency", "mirage")} | {
            "content_free": expit(predicted["content_free"])
        }
        self._columns = self._table.labels | {f"probe.{name}": column for name, column in scores.items()}
        self._familiar = predicted["unfamiliar"] == 0
        self._folds = [rows for fold in range(FOLDS) if (rows := self._table.in_fold(fold)).any()]
        self._resamples = Resamples(self._table.images)
        one_pass = Replayed(scores["consistency"], scores["mirage"], np.ones(real.sum()))
        self._modes = {"none": one_pass, "auto": self._across_folds(fit_verifier)}

    def complete(self, probes: Probes) -> Probes:
        """As for the probes themselves, the verifier that ships is the one that the first fold is scored by."""
        verifier = fit_verifier(_of(self._columns, ~self._table.in_fold(0)))
        return replace(probes, verifier=verifier, calibration=self._calibration(np.ones(len(self._table), bool)))

    def verified(self) -> Iterator[Verified]:
        sets, files = row_sets(self._table, "consistency"), files_in_mean(self._table, "consistency")
        parts = {name: [rows] for name, rows in sets.items()} | (
            {MEAN: [sets[name] for name in files]} if files else {}
        )
        for mode, replayed in self._modes.items():
            yield from (self._verified(mode, replayed, name, own) for name, own in parts.items())
        others = {
            f"auto, budget {budget}": partial(fit_plan, embeddings=False, budget=budget) for budget in OTHER_BUDGETS
        }
        if has_embeddings(self._columns):
            others |= {
                f"auto, {'with' if used else 'without'} embeddings": partial(fit_plan, embeddings=used)
                for used in (True, False)
            }
        overall = MEAN if files else ALL
        yield from (
            self._verified(name, self._across_folds(fit), overall, parts[overall]) for name, fit in others.items()
        )

    def decided(self) -> Iterator[Decided]:
        risk, confidence = (Settings.model_fields[name].default for name in ("risk", "risk_confidence"))
        labels, mean = self._table.labels, self._resamples.mean
        for mode in self._modes:
            accepted = np.zeros(len(self._table), bool)
            for fold in self._folds:
                if (least := threshold(self._calibration(~fold), mode, risk, confidence)) is not None:
                    accepted |= fold & (self._eligible_scores(mode) > least)
            for name, rows in row_sets(self._table, "consistency").items():
                yield Decided(
                    verify=mode,
                    data=name,
                    rows=int(rows.sum()),
                    accepted=figure(mean(accepted, rows)),
                    inconsistent=figure(mean(1 - labels["consistency"], rows & accepted)),
                    accuracy=figure(mean(labels["correct"], rows & accepted)),
                )

    def _verified(self, method: str, replayed: Replayed, data: str, parts: list[Rows]) -> Verified:
        labels, rows = self._table.labels["consistency"], np.any(parts, axis=0)
        aurocs = [self._resamples.auroc(labels, replayed.consistency, own) for own in parts]
        return Verified(
            method=method,
            data=data,
            passes=float(replayed.passes[rows].mean()),
            auroc=figure(np.mean(aurocs, axis=0)),
            calibration_error=calibration_error(labels[rows], replayed.consistency[rows]),
        )

    def _across_folds(self, fit: Callable[[Columns], Verifier | None]) -> Replayed:
        together = np.empty((len(Replayed._fields), len(self._table)))
        for fold in self._folds:
            together[:, fold] = replay(fit(_of(self._columns, ~fold)), _of(self._columns, fold))
        return Replayed(*together)

    def _eligible_scores(self, mode: str) -> Column:
        replayed = self._modes[mode]
        return np.where(self._familiar & (replayed.mirage < 0.5), replayed.consistency, 0.0)

    def _calibration(self, rows: Rows) -> Calibration:
        if self._inherited:
            # It has the reference set's rows already.
            rows = rows & (self._table.sources != REFERENCE)
        images = np.unique(self._table.images[rows], return_inverse=True)[1]
        scores = {mode: self._eligible_scores(mode)[rows] for mode in self._modes}
        own = Calibration(images, self._table.labels["consistency"][rows] == 1, scores)
        return self._inherited.followed_by(own) if self._inherited else own


def _of(columns: Columns, rows: Rows) -> Columns:
    return {name: column[rows] for name, column in columns.items()}
