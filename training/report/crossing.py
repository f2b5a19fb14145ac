"""The one evaluation: every row is scored by a fit that did not see its image."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from groundglass.errors import DataError
from groundglass.probes.measures import Column, Rows
from training.families import fit_family
from training.table import FOLDS, Table

Scorer = Callable[[Table], Column]
Fit = Callable[[Table], Scorer]

MIN_ROWS_OF_A_CLASS = 3


class Crossed:
    """One fit for each fold, made on the chosen rows of the other folds."""

    def __init__(self, fit: Fit, table: Table, label: str, rows: Rows | bool = True) -> None:
        self._scorers: dict[int, Scorer] = {}
        for fold in range(FOLDS):
            training = rows & table.has(label) & ~table.in_fold(fold)
            if np.bincount(table.labels[label][training].astype(int), minlength=2).min() >= MIN_ROWS_OF_A_CLASS:
                with suppress(DataError):
                    self._scorers[fold] = fit(table[training])
        self.logits = self.score(table)

    @classmethod
    def probe(cls, family: str, sites: Sequence[str], table: Table, label: str, rows: Rows | bool = True) -> Crossed:
        def fit(training: Table) -> Scorer:
            probe = fit_family(family, training, label, sites)
            return lambda test: probe.logit(test.features)

        return cls(fit, table.with_features(sites), label, rows)

    def score(self, table: Table) -> Column:
        """NaN in a fold whose training rows had too few of a class."""
        logits = np.full(len(table), np.nan)
        for fold, scorer in self._scorers.items():
            if (rows := table.in_fold(fold)).any():
                logits[rows] = scorer(table[rows])
        return logits


def with_label(table: Table, label: str, values: Column) -> Table:
    return replace(table, labels=table.labels | {label: values})


def shuffled(table: Table, label: str, rows: Rows) -> Table:
    """With the label permuted among the rows."""
    values = table.labels[label].copy()
    values[rows] = np.random.default_rng(0).permutation(values[rows])
    return with_label(table, label, values)
