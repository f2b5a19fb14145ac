"""The consistency paper's main experiments."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.stats import pearsonr, spearmanr

from groundglass.probes.measures import Column, Resamples, figure
from training.captures import BASELINES
from training.families import fit_family
from training.report import plots, published
from training.report.consistency_data import (
    AGREEMENT_SIZES,
    LABEL,
    MEAN,
    TUNED,
    ConsistencyData,
    optimal_threshold,
    sites,
    with_mean,
)
from training.report.crossing import Crossed, Scorer, shuffled, with_label
from training.report.sections import Finding, Grid, Section
from training.rivals import naive_bayes
from training.table import FOLDS, Table

PAPERS_PROBES = ("linear", "forest", "boosting")
# How far behind a method may be and still count as its rival's equal.
ON_A_PAR = -0.03


def methods(data: ConsistencyData) -> Section:
    table, among = data.table, sites(data.searched)
    outputs = {
        name: data.aurocs(table.features[name][:, 0].astype(float) * (-1.0 if name == "entropy" else 1.0))
        for name in BASELINES
    }
    probes = {family: data.probe(family) for family in PAPERS_PROBES}
    text = table.with_features(())
    ours = {
        "least margin, whole answer": data.aurocs(table.features["output.least_margin"][:, 0].astype(float)),
        TUNED: data.probe(),
        "Groundglass's fit": data.aurocs(data.default_logits[LABEL]),
        "control: text only": data.aurocs(
            data.within_sets(
                {
                    name: Crossed(partial(naive_bayes, label=LABEL), text, LABEL, own).logits
                    for name, own in data.sets.items()
                }
            )
        ),
    }
    mixed = {name: shuffled(table, LABEL, own) for name, own in data.sets.items()}
    ours["control: shuffled labels"] = data.aurocs(
        data.within_sets(
            {name: Crossed.probe(TUNED, among, mixed[name], LABEL, own).logits for name, own in data.sets.items()}
        ),
        data.within_sets({name: each.labels[LABEL] for name, each in mixed.items()}),
    )
    grid = Grid.of("AUROC", outputs | probes | ours)
    sizes = {name: data.resamples.mean(1 - table.labels[LABEL], own) for name, own in data.sets.items()}
    inconsistent = Grid.of("The answers", {"inconsistent": sizes}, ".0%")
    counts = {"questions": [str(own.sum()) for own in data.sets.values()]}
    return Section(
        "Probes against output statistics",
        "The five baselines read the first token's distribution. The paper's three probes read the last prompt token, "
        "and are trained on each set alone. `logistic` is the linear probe with an L2 penalty that is chosen on "
        "validation images, and the other analyses use it. Groundglass's fit is trained on all sets together.",
        [
            grid,
            Grid(inconsistent.caption, inconsistent.columns, counts | dict(inconsistent.rows), ".0%"),
            published.METHODS,
        ],
        partial(plots.dots, grid, "AUROC"),
        [
            Finding.above(
                "The paper's probes are on a par with its output baselines, or better",
                "Best probe less best baseline, mean AUROC",
                _best(probes) - _best(outputs),
                ON_A_PAR,
            ),
            Finding.above(
                "Forests and boosting add little to a linear probe",
                "Tuned linear probe less the better of them, mean AUROC",
                ours[TUNED][MEAN] - _best({name: probes[name] for name in PAPERS_PROBES[1:]}),
                ON_A_PAR,
            ),
        ],
    )


def thresholds(data: ConsistencyData) -> Section:
    among, pairwise = sites(data.searched), data.table.labels["pairwise"]
    rules: dict[str, Callable[[Column], float]] = {
        "median": lambda scores: float(np.median(scores)),
        "optimal": optimal_threshold,
    }

    def fit(rule: Callable[[Column], float], training: Table) -> Scorer:
        scores = training.labels["pairwise"]
        probe = fit_family(TUNED, with_label(training, LABEL, (scores >= rule(scores)).astype(float)), LABEL, among)
        return lambda test: probe.logit(test.features)

    measured, table = {"strict": data.probe()}, data.table.with_features(among)
    for name, rule in rules.items():
        labels = np.full(len(table), np.nan)
        for own in data.sets.values():
            for fold in map(table.in_fold, range(FOLDS)):
                labels[own & fold] = pairwise[own & fold] >= rule(pairwise[own & ~fold])
        logits = {each: Crossed(partial(fit, rule), table, LABEL, own).logits for each, own in data.sets.items()}
        measured[name] = data.aurocs(data.within_sets(logits), labels)
    changes = np.array([measured[name][MEAN] - measured["strict"][MEAN] for name in rules], float)
    change = np.abs(changes).max(axis=0)
    return Section(
        "Strict, median and optimal thresholds",
        "The label is a pairwise score of 1, or of at least a threshold that comes from the training images alone.",
        [Grid.of("AUROC", measured), published.THRESHOLDS],
        findings=[Finding.below("The result does not depend on the threshold", "Largest change", change, 0.05)],
    )


def agreement(data: ConsistencyData) -> Section:
    measured = {f"{size} variants": data.aurocs(data.table.labels[f"agreement.{size}"]) for size in AGREEMENT_SIZES}
    measured |= {TUNED: data.probe(), "Groundglass's fit": data.aurocs(data.default_logits[LABEL])}
    grid, lead = Grid.of("AUROC", measured), measured[TUNED][MEAN] - measured["3 variants"][MEAN]
    return Section(
        "One pass against the agreement of several",
        "The pairwise score of a few answers, drawn without replacement from the 14.",
        [grid, published.AGREEMENT],
        partial(plots.dots, grid, "AUROC"),
        [Finding.above("A hidden-state probe beats the agreement of three variants", "Its lead in mean AUROC", lead)],
    )


def transfer(data: ConsistencyData) -> Section:
    if len(data.sets) < 2:
        return Section("Transfer between datasets", "This takes two datasets with 50 answers and 10 of each class.")
    labels, grids, among = data.table.labels[LABEL], [], sites(data.searched)

    def on(logits: Column, name: str) -> Column:
        return data.resamples.auroc(labels, logits, data.sets[name])

    others = {name: np.any([own for each, own in data.sets.items() if each != name], axis=0) for name in data.sets}
    left_out = with_mean(
        {name: on(Crossed.probe(TUNED, among, data.table, LABEL, rows).logits, name) for name, rows in others.items()}
    )
    for family in (TUNED, "boosting"):
        measured = {
            source: {name: on(fit.logits, name) for name in data.sets} for source, fit in data.fits(family).items()
        }
        caption = f"AUROC of `{family}`, trained on the row and tested on the column"
        grids.append(Grid.of(caption, measured | ({"all other sets": left_out} if family == TUNED else {})))
    return Section(
        "Transfer between datasets",
        "The sets share photographs, so here too no probe is tested on an image that it was trained on.",
        [*grids, published.LEFT_OUT],
        partial(plots.dots, grids[0], "AUROC, by the set trained on"),
        [Finding.above("A probe transfers to a dataset that was left out", "Mean AUROC", left_out[MEAN], 0.5)],
    )


def correct_only(data: ConsistencyData) -> Section:
    logits = data.within_sets({name: fit.logits for name, fit in data.fits().items()})
    correct = data.aurocs(logits, rows=data.table.labels["correct"] == 1)
    return Section(
        "Correct answers only",
        "The same probes, on the answers that equal the dataset's.",
        [Grid.of("AUROC", {"all answers": data.probe(), "correct answers": correct}), published.CORRECT_ONLY],
        findings=[
            Finding.above("The probe sees consistency, and not only correctness", "Mean AUROC", correct[MEAN], 0.5)
        ],
    )


def accuracy(data: ConsistencyData) -> Section:
    title, table = "Consistency against accuracy", data.table
    if not (sets := {name: rows for name, own in data.sets.items() if (rows := own & table.has("accuracy")).any()}):
        return Section(title, "This takes reference answers.")
    pairwise, right = table.labels["pairwise"], table.labels["accuracy"]
    bins = np.floor(pairwise * 5) / 5
    curves = {
        f"{low:.1f}": {name: data.resamples.mean(right, own & (bins == low)) for name, own in sets.items()}
        for low in np.unique(bins)
    }
    by_answer = {name: correlation(data.resamples, pairwise, right, own) for name, own in sets.items()}

    def over_bins(measure: Callable[[Column, Column], tuple[float, float]], name: str) -> str:
        x, y = np.array([(float(low), row[name][0]) for low, row in curves.items() if not np.isnan(row[name][0])]).T
        return f"{measure(x, y)[0]:.3f}" if len(x) > 2 and np.ptp(y) else "n/a"

    correlations = Grid(
        "Correlation",
        list(sets),
        {"Pearson, by answer": [figure(each) for each in by_answer.values()]}
        | {
            f"{label}, by bin": [over_bins(measure, name) for name in sets]
            for label, measure in (("Pearson", pearsonr), ("Spearman", spearmanr))
        },
    )
    grid = Grid.of("Mean accuracy over the 14 answers, by the lower end of the pairwise score's bin", curves)
    return Section(
        title,
        "Correlations over bins are far higher than those over answers, and the paper's appear to be over bins.",
        [correlations, grid, published.ACCURACY],
        partial(plots.lines, grid, "Pairwise score", "Accuracy"),
        [
            Finding.above(
                "More consistent answers are more often right", "Mean correlation by answer", with_mean(by_answer)[MEAN]
            )
        ],
    )


def correlation(resamples: Resamples, x: Column, y: Column, rows: np.ndarray) -> Column:
    mean = partial(resamples.mean, rows=rows & ~np.isnan(x + y))
    spreads = (mean(x * x) - mean(x) ** 2) * (mean(y * y) - mean(y) ** 2)
    return np.asarray((mean(x * y) - mean(x) * mean(y)) / np.sqrt(np.where(spreads > 1e-12, spreads, np.nan)))


def _best(measured: dict[str, dict[str, Column]]) -> Column:
    return max((row[MEAN] for row in measured.values()), key=lambda values: np.nan_to_num(values[0]))
