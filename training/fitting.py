"""Fits the probes. Every choice is made on training images, by leaving images out."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression

from groundglass.engine.sites import Pooling
from groundglass.errors import DataError
from groundglass.labels import BLIND
from groundglass.probes.features import OUTPUT_STATISTICS, Features
from groundglass.probes.linear import LinearProbe
from groundglass.probes.measures import Column
from groundglass.probes.scores import Probes
from training.familiarity import fit_familiarity
from training.ridge import Regression, as_probe, regress, standardise
from training.table import FOLDS, Table

# Against the output statistics' 1: the larger, the less the hidden states' weight is held back.
STACKED_SCALE = 3
# Content-free images separate cleanly. Under the usual penalty, plain photographs would keep a share of their score.
CONTENT_FREE_SCALE = 30
# A refresh has few rows and a good start, so its corrections are held back hard, and the parent's logit is not.
PARENT_SCALE, CORRECTING_STATISTIC_SCALE, CORRECTING_STACKED_SCALE = 10, 0.1, 0.3
_PARENT = "parent"

_CLASSES = {
    "consistency": {
        0: ("inconsistent", "harder questions, such as open-ended ones"),
        1: ("consistent", "easier questions, such as yes/no ones about plain objects"),
    },
    "mirage": {
        0: ("grounded", "questions that cannot be answered without the image"),
        1: ("mirage", "questions whose answer can be guessed from their wording"),
    },
}


def fit_probes(training: Table, names: Sequence[str], parent: Probes | None = None) -> Probes:
    """With a parent, what it has learned is kept, and the data teaches only what it leaves unexplained."""
    _require_both_classes(training)
    statistics, of_image, of_text = _kinds(names)
    of_prompt = [name for name in of_text if name.endswith(Pooling.LAST_PROMPT)]

    real, per_image = training.labelled("consistency"), training.one_row_per_image()
    targets = _soft_targets(real.labels)
    is_empty = {"content_free": {"empty": per_image.labels["content_free"]}}
    if parent:
        scores = {
            score: _corrected(getattr(parent, score), real, {score: own}, of_text, statistics)
            for score, own in targets.items()
        }
        empty = _corrected(parent.content_free, per_image, is_empty, of_image, (), CONTENT_FREE_SCALE)
    else:
        scores = fit_stacked(real, targets, of_text, statistics)
        empty = fit_stacked(per_image, is_empty, of_image, (), CONTENT_FREE_SCALE)["content_free"]
    # New kinds of image stand out most halfway up, and new kinds of question a quarter of the way.
    familiarity = fit_familiarity(real, of_image[(len(of_image) - 1) // 2], of_prompt[(len(of_prompt) - 1) // 4])
    if parent:
        familiarity = replace(
            familiarity,
            log_longest_reply=max(familiarity.log_longest_reply, parent.familiarity.log_longest_reply),
            knows_system_prompts=familiarity.knows_system_prompts or parent.familiarity.knows_system_prompts,
        )
    return Probes(scores["consistency"], scores["mirage"], empty, familiarity)


def fit_score(training: Table, score: str, names: Sequence[str]) -> LinearProbe:
    statistics, _, of_text = _kinds(names)
    return fit_stacked(training, {score: _soft_targets(training.labels)[score]}, of_text, statistics)[score]


def _kinds(names: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
    """The output statistics, the image's own states, and those of the text."""
    statistics = [name for name in names if name in OUTPUT_STATISTICS]
    of_image = [name for name in names if name.endswith(Pooling.IMAGE_MEAN)]
    return statistics, of_image, [name for name in names if name not in statistics + of_image]


def _corrected(
    parent: LinearProbe,
    table: Table,
    targets: dict[str, dict[str, Column]],
    sites: Sequence[str],
    statistics: Sequence[str],
    stacked_scale: float = CORRECTING_STACKED_SCALE,
) -> LinearProbe:
    """The parent's logit is one more statistic in the fit, and then its weights take that statistic's place."""
    logits = {_PARENT: parent.logit(table.features).astype(np.float32)[:, None]}
    table = replace(table, features=table.features | logits)
    [probe] = fit_stacked(table, targets, sites, [*statistics, _PARENT], stacked_scale).values()
    return _sum([(float(probe.weights.pop(_PARENT)[0]), parent), (1, probe)])


def _soft_targets(labels: dict[str, Column]) -> dict[str, dict[str, Column]]:
    """The measurements behind each label: a row teaches far more through them than through one bit.

    Each is compressed, so that rows far from the label's threshold do not dominate a squared error.
    """
    own, least, blind = labels["log_odds"], labels["least_log_odds"], labels[f"log_odds.{BLIND}"]
    return {
        "consistency": {"consistent": labels["consistency"], "drop": np.log(np.maximum(own - least, 0) + 0.2)},
        "mirage": {
            "mirage": np.nan_to_num(labels["mirage"], nan=0.5),
            "blind": np.tanh(blind / 3),
            "evidence": np.tanh((own - blind - 1) / 2),
        },
    }


def fit_stacked(
    table: Table,
    targets: dict[str, dict[str, Column]],
    sites: Sequence[str],
    statistics: Sequence[str] = (),
    stacked_scale: float = STACKED_SCALE,
) -> dict[str, LinearProbe]:
    """For each label: predict its targets from each site, average the sites, and weigh those and the statistics.

    The weighing is a logistic regression on predictions for images that were left out, so it also calibrates.
    """
    known = {name: table.features[name] for name in statistics}
    flat = {name: column for own in targets.values() for name, column in own.items()}
    by_site = [regress({site: table.features[site]}, known, flat, table.images) for site in sites]
    return {
        label: _weigh(
            table.labels[label], known, {name: [fits[name] for fits in by_site] for name in own}, stacked_scale
        )
        for label, own in targets.items()
    }


def _weigh(
    y: Column, statistics: Features, ensembles: dict[str, list[Regression]], stacked_scale: float
) -> LinearProbe:
    means = {name: np.mean([fit.predictions for fit in fits], axis=0)[:, None] for name, fits in ensembles.items()}
    x, mean, scale = standardise(statistics | means)
    # The predictions keep their own spread: one that its penalty shrank to nothing must not be blown up again.
    own = slice(len(statistics), None)
    if _PARENT in statistics:
        loosened = np.array([PARENT_SCALE if name == _PARENT else CORRECTING_STATISTIC_SCALE for name in statistics])
        x[:, : len(statistics)] *= loosened
        scale[: len(statistics)] *= loosened
    x[:, own], scale[own] = stacked_scale * (np.hstack(list(means.values())) - mean[own]), stacked_scale
    model = LogisticRegression(max_iter=1000).fit(x[~np.isnan(y)], y[~np.isnan(y)])
    top = as_probe(statistics | means, model.coef_[0] * scale, mean, model.intercept_[0])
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


def _require_both_classes(training: Table) -> None:
    for label, classes in _CLASSES.items():
        for value, (name, remedy) in classes.items():
            images = len(set(training.images[training.labels[label] == value]))
            if images < FOLDS:
                raise DataError(
                    f"The {label} probe needs {name} answers on at least {FOLDS} training images, and the data has "
                    f"them on {images}. Add images with {remedy}. The labels made so far are kept."
                )
