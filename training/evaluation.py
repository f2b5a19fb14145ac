"""Measures the whole fitting procedure by nested validation: every row is scored by probes that never saw its image."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from groundglass.errors import DataError
from groundglass.probes.measures import Column, Resamples, Rows, calibration_error, figure
from groundglass.probes.metrics import (
    ALL,
    FREE,
    HELD_OUT,
    MEAN,
    OUTPUT_STATISTIC,
    PAPER,
    SYSTEM,
    TEXT_ONLY,
    Metrics,
    Result,
    Rival,
    Share,
)
from groundglass.probes.scores import Probes, Scores
from training.rivals import best_statistic, rival_logits
from training.table import CONTENT_FREE, FOLDS, SPARSE, Table

# A file with fewer rows, or fewer of one class, is listed, but would only add noise to the mean.
MIN_ROWS_IN_MEAN, MIN_CLASS_IN_MEAN = 75, 10


@dataclass(frozen=True)
class Validated:
    """A table, and what the probes and their rivals said of each row."""

    table: Table
    predicted: dict[str, Column]


def cross_validate(table: Table, fit: Callable[[Table], Probes]) -> tuple[Probes, Validated]:
    """Returns the probes of fold 0 too: they are the ones to ship, since every build holds those images out."""
    fitted = {0: fit(table.split()[0])}
    for fold in tqdm(range(1, FOLDS), "Validating", total=FOLDS, initial=1, unit="fold"):
        # With very little data, one fold can hold too much of a rare class. Its rows are then left out.
        with suppress(DataError):
            fitted[fold] = fit(table[~table.in_fold(fold)])
    folds = {fold: rows for fold in fitted if (rows := table.in_fold(fold)).any()}
    parts = [dict(_predict(fitted[fold], table[~rows], table[rows])) for fold, rows in folds.items()]
    tested = table[np.concatenate([np.flatnonzero(rows) for rows in folds.values()])]
    return fitted[0], Validated(tested, {name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


def _predict(probes: Probes, training: Table, test: Table) -> Iterator[tuple[str, Column]]:
    for score, predicted in probes.score(test.features)._asdict().items():
        yield score, predicted
        yield from ((f"{score} {name}", logits) for name, logits in rival_logits(score, training, test))
    yield "content_free", probes.content_free.logit(test.features)
    yield "unfamiliar", np.any(list(probes.familiarity.departures(test.features).values()), axis=0).astype(float)


def summarise(validated: Validated) -> Metrics:
    table = validated.table
    resamples = Resamples(table.images)
    training, held_out = table.split()
    return Metrics(
        training_images=len(set(training.images)),
        held_out_images=len(set(held_out.images)),
        results=[result for score in Scores._fields for result in _results(validated, score, resamples)],
        shares=[_share(*each, resamples) for each in _shares(validated)],
    )


def row_sets(table: Table, score: str) -> dict[str, Rows]:
    """The sets of rows that figures are given for. A file's are its short answers."""
    known, system = table.has(score), table.where("has_system")
    plain, free = known & ~table.from_chat(), known & table.where("is_free") & ~system
    files = {str(name): plain & (table.sources == name) for name in np.unique(table.sources[plain])}
    sets = {ALL: known, HELD_OUT: known & table.in_fold(0)} | files | {FREE: free, SYSTEM: known & system}
    return {name: rows for name, rows in sets.items() if rows.any()}


def large_files(table: Table, score: str) -> list[str]:
    labels = table.labels[score]
    return [
        name
        for name, rows in row_sets(table, score).items()
        if name in table.sources
        and rows.sum() >= MIN_ROWS_IN_MEAN
        and min(labels[rows].sum(), (1 - labels[rows]).sum()) >= MIN_CLASS_IN_MEAN
    ]


def files_in_mean(table: Table, score: str) -> list[str]:
    return large if len(large := large_files(table, score)) > 1 else []


def _results(validated: Validated, score: str, resamples: Resamples) -> Iterator[Result]:
    table, labels = validated.table, validated.table.labels[score]
    sets, large = row_sets(table, score), files_in_mean(table, score)
    aurocs = {name: _aurocs(validated, score, rows, resamples) for name, rows in sets.items()}
    if large:
        sets[MEAN] = np.any([sets[name] for name in large], axis=0)
        aurocs[MEAN] = {method: np.mean([aurocs[name][method] for name in large], axis=0) for method in aurocs[ALL]}
    for name, by_method in aurocs.items():
        rows, ours = sets[name], by_method.pop(score)
        yield Result(
            score=score,
            data=name,
            files=large if name == MEAN else [],
            rows=int(rows.sum()),
            positive_share=float(labels[rows].mean()),
            auroc=figure(ours),
            calibration_error=calibration_error(labels[rows], validated.predicted[score][rows]),
            rivals={
                rival: Rival(auroc=figure(theirs).value, lead=figure(ours - theirs))
                for rival, theirs in by_method.items()
            },
        )


def _aurocs(validated: Validated, score: str, rows: Rows, resamples: Resamples) -> dict[str, Column]:
    """By method: the AUROC on the rows, and then on each resample of them."""
    labels, statistic = validated.table.labels[score], np.zeros(len(rows))
    statistic[rows] = best_statistic(score, validated.table[rows])
    methods = {score: validated.predicted[score], OUTPUT_STATISTIC: statistic}
    methods |= {name: validated.predicted[f"{score} {name}"] for name in (PAPER, TEXT_ONLY)}
    return {name: resamples.auroc(labels, column, rows) for name, column in methods.items()}


def _shares(validated: Validated) -> Iterator[tuple[str, Rows, Rows]]:
    """What each is of, the rows that it counts, and those among them for which it holds."""
    table, predicted = validated.table, validated.predicted
    real, free, judged = table.real(), table.where("is_free"), table.has("correct")
    mirage, steady, correct = predicted["mirage"] > 0.5, predicted["consistency"] >= 0.5, table.labels["correct"] == 1
    correct_no = correct & table.where("says_no")
    yield "Content-free images with a mirage score over 0.5", table.sources == CONTENT_FREE, mirage
    yield "Sparse drawings taken for content-free", table.sources == SPARSE, predicted["content_free"] > 0
    yield "Real requests marked out of distribution", real, predicted["unfamiliar"] == 1
    yield "The same, under a system prompt", real & table.where("has_system"), predicted["unfamiliar"] == 1
    yield "Short answers that the mirage label leaves undecided", real & ~free, ~table.has("mirage")
    yield "Free answers that the mirage label leaves undecided", real & free, ~table.has("mirage")
    yield 'Correct "No" answers that the label calls mirages', correct_no, table.labels["mirage"] == 1
    yield 'Correct "No" answers with a mirage score over 0.5', correct_no, mirage
    yield "Accuracy with a consistency probability under 0.5", judged & ~steady, correct
    yield "Accuracy with a consistency probability of 0.5 or more", judged & steady, correct
    yield "Accuracy with a mirage score over 0.5", judged & mirage, correct
    yield "Accuracy with a mirage score of 0.5 or less", judged & ~mirage, correct
    yield "Accuracy when either score flags the answer", judged & (mirage | ~steady), correct
    yield "Accuracy when neither does", judged & ~mirage & steady, correct


def _share(of: str, rows: Rows, holds: Rows, resamples: Resamples) -> Share:
    return Share(of=of, rows=int(rows.sum()), **dict(figure(resamples.mean(holds, rows))))
