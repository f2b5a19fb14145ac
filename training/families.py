"""The papers' probe families, behind one fit. Each comes out as plain arrays, so what is measured is what serves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from groundglass.errors import DataError
from groundglass.probes.features import Features
from groundglass.probes.linear import LinearProbe
from groundglass.probes.measures import Column, auroc
from groundglass.probes.nonlinear import Network, Trees
from groundglass.probes.scores import Probe
from training.network import fit_network
from training.ridge import as_probe, standardise
from training.table import Table

SEED = 42
# A slow family tries only the sites on which logistic regression does best.
SHORTLIST = 2


class Labelled(NamedTuple):
    features: Features
    y: Column


@dataclass(frozen=True)
class Family:
    # From training rows, validation rows and one of the settings.
    learn: Callable[[Labelled, Labelled, Any], Probe]
    settings: tuple[Any, ...] = (None,)
    slow: bool = False
    # It reads all the sites at once, and does not choose one.
    concatenates: bool = False
    # Whether it is fitted again with the validation rows, which a family that stops early on them cannot be.
    refits: bool = True


def _regression(known: Labelled, _: Labelled, options: dict[str, Any]) -> Probe:
    x, mean, scale = standardise(known.features)
    model = LogisticRegression(max_iter=1000, random_state=SEED, **options).fit(x, known.y)
    return as_probe(known.features, model.coef_[0] * scale, mean, model.intercept_[0])


def _forest(known: Labelled, *_: object) -> Probe:
    [(name, x)] = known.features.items()
    trees = [each.tree_ for each in RandomForestClassifier(random_state=SEED).fit(x, known.y).estimators_]
    nodes = [
        (
            tree.children_left < 0,
            tree.feature,
            tree.threshold,
            tree.children_left,
            tree.children_right,
            tree.value[:, 0, 1] / len(trees),
        )
        for tree in trees
    ]
    # The vote's share over a half: not a logit until it is calibrated, but it ranks and decides alike.
    return _trees(name, nodes, bias=-0.5)


def _boosting(known: Labelled, *_: object) -> Probe:
    [(name, x)] = known.features.items()
    model = HistGradientBoostingClassifier(random_state=SEED).fit(x, known.y)
    # scikit-learn has no public way to these trees. A test compares the copy with the model.
    columns = ("is_leaf", "feature_idx", "num_threshold", "left", "right", "value")
    nodes = [tuple(tree.nodes[column] for column in columns) for [tree] in model._predictors]
    return _trees(name, nodes, bias=float(model._baseline_prediction.item()))


def _trees(feature: str, trees: Sequence[tuple[NDArray[Any], ...]], bias: float) -> Trees:
    sizes = [len(tree[0]) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    is_leaf, columns, thresholds, left, right, values = map(np.concatenate, zip(*trees, strict=True))
    left, right = (np.where(is_leaf, np.arange(sum(sizes)), side + np.repeat(roots, sizes)) for side in (left, right))
    roots, columns, left, right = (
        each.astype(np.int32) for each in (roots, np.where(is_leaf, 0, columns), left, right)
    )
    return Trees(feature, roots, columns, thresholds, left, right, values, bias)


_SWEEP = tuple({"alpha": alpha, "class_weight": "balanced"} for alpha in (1000, 100, 10, 1))
FAMILIES = {
    # The consistency paper's three, with its settings. Its C is 1 / alpha.
    "linear": Family(_regression, ({"alpha": 100, "l1_ratio": 1, "solver": "newton-cd"},)),
    "forest": Family(_forest, slow=True),
    "boosting": Family(_boosting, slow=True),
    # The mirage paper's. Its difference probe is `logistic` on other features.
    "logistic": Family(_regression, _SWEEP),
    "mlp": Family(fit_network, (0, 1, 10, 100), slow=True, refits=False),
    "concatenated": Family(_regression, _SWEEP, concatenates=True),
}
_SCREENING = Family(_regression, _SWEEP[1:2])


def fit_family(name: str, training: Table, label: str, sites: Sequence[str], calibrate: bool = False) -> Probe:
    """The site and the setting are chosen on a fifth of the training images.

    Uncalibrated, the logits have a spread of 1 there, so that the fits of several folds can be ranked together.
    """
    family, y = FAMILIES[name], training.labels[label]
    # Where a class is rare, the fold with the most of it that still leaves some to train on.
    usable = [rows for rows in training.validation_folds() if len(set(y[~rows]) & {0, 1}) == 2]
    if not usable:
        raise DataError(f"A {label} probe needs answers of both classes, on several images.")
    validation = max(usable, key=lambda rows: min((y[rows] == 0).sum(), (y[rows] == 1).sum()))

    def rows(names: Sequence[str], among: NDArray[np.bool_] | bool) -> Labelled:
        chosen = among & ~np.isnan(y)
        return Labelled({each: training.features[each][chosen] for each in names}, y[chosen])

    def ranked(family: Family, choices: list[Sequence[str]]) -> list[tuple[Probe, Any]]:
        tried, aurocs = [], []
        for names in choices:
            known, asked = rows(names, ~validation), rows(names, validation)
            for setting in family.settings:
                tried.append((probe := family.learn(known, asked, setting), setting))
                aurocs.append(auroc(asked.y, probe.logit(asked.features)))
        return [tried[index] for index in np.argsort(-np.nan_to_num(aurocs), kind="stable")]

    choices: list[Sequence[str]] = [sites] if family.concatenates else [[site] for site in sites]
    if family.slow:
        choices = [probe.feature_names for probe, _ in ranked(_SCREENING, choices)[:SHORTLIST]]
    probe, setting = ranked(family, choices)[0]
    asked = rows(probe.feature_names, validation)
    logits = probe.logit(asked.features)
    slope, shift = 1 / (logits.std() or 1), 0.0
    if calibrate:
        if len(set(asked.y)) < 2:
            raise DataError(f"Calibrating a {label} probe needs answers of both classes on more images.")
        platt = LogisticRegression().fit(slope * logits[:, None], asked.y)
        slope, shift = slope * platt.coef_.item(), platt.intercept_.item()
    if family.refits:
        probe = family.learn(rows(probe.feature_names, True), asked, setting)
    return _rescaled(probe, float(slope), shift)


def _rescaled(probe: Probe, slope: float, shift: float) -> Probe:
    bias = slope * probe.bias + shift
    match probe:
        case LinearProbe():
            return LinearProbe({name: slope * weights for name, weights in probe.weights.items()}, bias)
        case Network():
            return replace(probe, second=slope * probe.second, bias=bias)
        case Trees():
            return replace(probe, values=slope * probe.values, bias=bias)
