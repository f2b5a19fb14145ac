"""Regressions from many sites, weighed with the output statistics and folded into one linear probe."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from groundglass.probes.features import Features
from groundglass.probes.linear import LinearProbe
from groundglass.probes.measures import Column
from training.ridge import Regression, as_probe, regress, standardise
from training.table import Table

# The logit of the probe that a fit starts from is hardly held back.
START_SCALE = 10


class Problem(NamedTuple):
    table: Table
    label: str
    # What each site learns to predict.
    targets: dict[str, Column]
    sites: Sequence[str]


def fit_stacked(problem: Problem, statistics: dict[str, float], stacked_scale: float) -> LinearProbe:
    """Predict each target from each site, average the sites, and weigh those and the statistics.

    The weighing is a logistic regression on predictions for images that were left out, so it also calibrates.
    The larger a scale, the less its penalty holds that weight back.
    """
    table = problem.table
    known = {name: table.features[name] for name in statistics}
    by_site = [regress({site: table.features[site]}, known, problem.targets, table.images) for site in problem.sites]
    ensembles = {name: [fits[name] for fits in by_site] for name in problem.targets}
    return _weigh(table.labels[problem.label], known, list(statistics.values()), ensembles, stacked_scale)


def correct(start: LinearProbe, problem: Problem, statistics: dict[str, float], stacked_scale: float) -> LinearProbe:
    """The start's logit is one more statistic in the fit, and then its weights take that statistic's place."""
    features = problem.table.features
    table = replace(problem.table, features=features | {"start": start.logit(features).astype(np.float32)[:, None]})
    probe = fit_stacked(problem._replace(table=table), statistics | {"start": START_SCALE}, stacked_scale)
    return _sum([(float(probe.weights.pop("start")[0]), start), (1, probe)])


def _weigh(
    y: Column, statistics: Features, scales: list[float], ensembles: dict[str, list[Regression]], stacked_scale: float
) -> LinearProbe:
    means = {name: np.mean([fit.predictions for fit in fits], axis=0)[:, None] for name, fits in ensembles.items()}
    columns = statistics | means
    _, mean, unit = standardise(columns)
    # The predictions keep their own spread: one that its penalty shrank to nothing must not be blown up again.
    scale = np.r_[unit[: len(scales)] * scales, [stacked_scale] * len(means)]
    x = (np.hstack(list(columns.values())) - mean) * scale
    model = LogisticRegression(max_iter=1000).fit(x[~np.isnan(y)], y[~np.isnan(y)])
    top = as_probe(columns, model.coef_[0] * scale, mean, model.intercept_[0])
    direct = LinearProbe({name: top.weights[name] for name in statistics}, top.bias)
    stacked = [(float(top.weights[name][0]) / len(fits), fit.probe) for name, fits in ensembles.items() for fit in fits]
    return _sum([(1, direct), *stacked])


def _sum(terms: Iterable[tuple[float, LinearProbe]]) -> LinearProbe:
    weights: Features = {}
    bias = 0.0
    for factor, probe in terms:
        bias += factor * probe.bias
        for name, weight in probe.weights.items():
            weights[name] = weights.get(name, 0) + factor * weight
    return LinearProbe(weights, bias)
