"""Fits the probes. Every choice is made by cross-validation over training images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold
from threadpoolctl import threadpool_limits

from groundglass.engine.sites import Pooling
from groundglass.errors import DataError
from groundglass.probes.features import OUTPUT_STATISTICS, Features
from groundglass.probes.linear import LinearProbe, Probes
from training.labelling import stored_sites
from training.table import CONTENT_FREE, SPARSE, Table

FOLDS = 5
CANDIDATE_LAYERS = 8
ENSEMBLE_SIZE = 4
INVERSE_PENALTIES = (1e-4, 1e-3, 1e-2)
# The few output statistics are penalised as if by this C, however hard the many hidden features are.
STATISTICS_INVERSE_PENALTY = 1.0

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


@dataclass(frozen=True)
class _Candidate:
    probe: LinearProbe
    validation_logits: NDArray[np.float64]
    loss: float


def candidate_features(layers: int) -> list[str]:
    """The output statistics, and the residual stream at evenly spaced layers."""
    chosen = np.unique(np.linspace(layers - 1, 0, CANDIDATE_LAYERS, endpoint=False).round().astype(int)).tolist()
    return [*OUTPUT_STATISTICS, *(str(site) for site in stored_sites(layers) if site.layer in chosen)]


def fit_probes(training: Table, names: Sequence[str]) -> Probes:
    _require_both_classes(training)
    statistics = [name for name in names if name in OUTPUT_STATISTICS]
    of_image = [name for name in names if name.endswith(Pooling.IMAGE_MEAN)]
    of_text = [name for name in names if name not in statistics + of_image]

    # An image's states are the same under every question, so one row of each image is enough.
    drawn = np.where(np.isin(training.sources, (CONTENT_FREE, SPARSE)), training.sources, "")
    _, first = np.unique(np.c_[training.images, drawn], axis=0, return_index=True)
    per_image = training[np.isin(np.arange(len(training)), first)]
    return Probes(
        consistency=fit_probe(training, "consistency", of_text, statistics),
        mirage=fit_probe(training, "mirage", of_text, statistics),
        content_free=fit_probe(per_image, "content_free", of_image),
    )


# The matrices are small: more threads only wait for each other, and took five times as long.
@threadpool_limits.wrap(limits=1)
def fit_probe(table: Table, label: str, hidden: Sequence[str], statistics: Sequence[str] = ()) -> LinearProbe:
    """Fit one probe per hidden site beside the statistics, average the best few, and calibrate."""
    table = table.labelled(label)
    y = table.labels[label]
    folds = list(StratifiedGroupKFold(FOLDS, shuffle=True, random_state=0).split(y, y, table.images))
    candidates = [_best_for_site(table.features, y, folds, site, statistics) for site in hidden]
    best = sorted(candidates, key=lambda candidate: candidate.loss)[:ENSEMBLE_SIZE]

    logits = np.mean([candidate.validation_logits for candidate in best], axis=0)
    platt = LogisticRegression().fit(logits[:, None], y)
    share = float(platt.coef_[0, 0]) / len(best)
    weights: Features = {}
    for candidate in best:
        for name, weight in candidate.probe.weights.items():
            weights[name] = weights.get(name, 0) + share * weight
    return LinearProbe(weights, float(platt.intercept_[0]) + share * sum(candidate.probe.bias for candidate in best))


def _best_for_site(
    features: Features,
    y: NDArray[np.float64],
    folds: list[tuple[NDArray[np.intp], NDArray[np.intp]]],
    site: str,
    statistics: Sequence[str],
) -> _Candidate:
    def take(rows: NDArray[np.intp] | slice) -> Features:
        return {name: features[name][rows] for name in (site, *statistics)}

    logits = np.empty((len(INVERSE_PENALTIES), len(y)))
    for train, validation in folds:
        for index, inverse_penalty in enumerate(INVERSE_PENALTIES):
            logits[index, validation] = _logistic(take(train), y[train], inverse_penalty).logit(take(validation))
    losses = np.logaddexp(0, (1 - 2 * y) * logits).mean(axis=1)
    index = int(losses.argmin())
    return _Candidate(_logistic(take(slice(None)), y, INVERSE_PENALTIES[index]), logits[index], losses[index])


def _logistic(features: Features, y: NDArray[np.float64], inverse_penalty: float) -> LinearProbe:
    """L2 logistic regression on standardised features, returned as weights for the raw ones."""
    widths = [matrix.shape[1] for matrix in features.values()]
    x = np.hstack(list(features.values()))
    mean, spread = x.mean(axis=0), x.std(axis=0)
    # Scaling a feature by the root of its C is the same as giving it that C.
    own = [STATISTICS_INVERSE_PENALTY if name in OUTPUT_STATISTICS else inverse_penalty for name in features]
    scale = np.sqrt(np.repeat(own, widths), dtype=np.float32) / np.where(spread > 1e-6, spread, np.inf)
    model = LogisticRegression(max_iter=1000).fit((x - mean) * scale, y)
    weights = (model.coef_[0] * scale).astype(np.float32)
    bias = float(model.intercept_[0] - mean @ weights.astype(np.float64))
    return LinearProbe(dict(zip(features, np.split(weights, np.cumsum(widths)[:-1]), strict=True)), bias)


def _require_both_classes(training: Table) -> None:
    for label, classes in _CLASSES.items():
        for value, (name, remedy) in classes.items():
            images = len(set(training.images[training.labels[label] == value]))
            if images < FOLDS:
                raise DataError(
                    f"The {label} probe needs {name} answers on at least {FOLDS} training images, and the data has "
                    f"them on {images}. Add images with {remedy}. The labels made so far are kept."
                )
