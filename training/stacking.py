"""Regressions from many sites, weighed with the output statistics and folded into one linear probe."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from sklearn.linear_model import LogisticRegression

from groundglass.probes.features import Features
from groundglass.probes.linear import LinearProbe
from groundglass.probes.measures import Column
from training.ridge import Regression, as_probe, regress, standardise
from training.table import Table

# The logit of the probe that a fit starts from is hardly held back.
START_SCALE = 10
# Against the sites' mean: with little data they count alike, and with much each gets a weight of its own.
SITE_SCALE = 0.1


class Problem(NamedTuple):
    table: Table
    y: Column
    # What each site learns to predict.
    targets: dict[str, Column]
    sites: Sequence[str]
    # Of each row, in the weighing.
    importance: Column | None = None


def fit_stacked(
    problem: Problem, statistics: dict[str, float], stacked_scale: float, site_scale: float = SITE_SCALE
) -> LinearProbe:
    """Predict each target from each site, and weigh those predictions and the statistics.

    The weighing is a logistic regression on predictions for images that were left out, so it also calibrates.
    The larger a scale, the less its penalty holds that weight back.
    """
    table = problem.table
    known = {name: table.features[name] for name in statistics}
    by_site = [regress({site: table.features[site]}, known, problem.targets, table.images) for site in problem.sites]
    fits = [own[name] for name in problem.targets for own in by_site]
    # From each target's predictions, to their mean and to each site's difference from it.
    mean = np.full((len(by_site), 1), 1 / len(by_site))
    mixing = block_diag(
        *[stacked_scale * np.c_[mean, site_scale * (np.eye(len(by_site)) - mean)]] * len(problem.targets)
    )
    return _weigh(problem, known, list(statistics.values()), fits, mixing)


def correct(start: LinearProbe, problem: Problem, statistics: dict[str, float], stacked_scale: float) -> LinearProbe:
    """The start's logit is one more statistic in the fit, and then its weights take that statistic's place."""
    features = problem.table.features
    table = replace(problem.table, features=features | {"start": start.logit(features).astype(np.float32)[:, None]})
    # Too few rows to weigh the sites apart.
    probe = fit_stacked(problem._replace(table=table), statistics | {"start": START_SCALE}, stacked_scale, 0)
    return _sum([(float(probe.weights.pop("start")[0]), start), (1, probe)])


def _weigh(
    problem: Problem, statistics: Features, scales: list[float], fits: list[Regression], mixing: Column
) -> LinearProbe:
    columns = statistics | {"stacked": np.column_stack([fit.predictions for fit in fits]).astype(np.float32)}
    _, mean, unit = standardise(columns)
    # The predictions keep their own spread: one that its penalty shrank to nothing must not be blown up again.
    scaling = block_diag(np.diag(unit[: len(scales)] * scales), mixing)
    x = (np.hstack(list(columns.values())) - mean) @ scaling
    model = LogisticRegression(max_iter=1000).fit(x, problem.y, sample_weight=problem.importance)
    top = as_probe(columns, scaling @ model.coef_[0], mean, model.intercept_[0])
    stacked = zip(top.weights.pop("stacked").tolist(), (fit.probe for fit in fits), strict=True)
    return _sum([(1, top), *stacked])


def _sum(terms: Iterable[tuple[float, LinearProbe]]) -> LinearProbe:
    weights: Features = {}
    bias = 0.0
    for factor, probe in terms:
        bias += factor * probe.bias
        for name, weight in probe.weights.items():
            weights[name] = weights.get(name, 0) + factor * weight
    return LinearProbe(weights, bias)
