"""Fits the test for requests that are unlike the training data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.utils.extmath import randomized_svd

from groundglass.probes.familiarity import REPLY_LENGTH, Familiarity, Subspace
from groundglass.probes.measures import Rows
from training.table import Table

DIRECTIONS = 32
# Of the images, and of the questions, that come from the same source as the training data.
FALSE_ALARMS = 0.01
MIN_SYSTEM_PROMPTS = 50


def fit_familiarity(real: Table, of_image: str, of_question: str) -> Familiarity:
    # A system prompt comes before the image, and so moves its states.
    _, distinct = np.unique(np.c_[real.images, real.where("has_system")], axis=0, return_index=True)
    system = real.where("has_system")
    knows_system_prompts = bool(system.sum() >= MIN_SYSTEM_PROMPTS)
    return Familiarity(
        _with_limit(real[distinct], of_image),
        # Among many plain questions, those under a system prompt would take most of the false alarms.
        _with_limit(real, of_question, [system] if knows_system_prompts else []),
        float(real.features[REPLY_LENGTH].max()),
        knows_system_prompts,
    )


def _with_limit(table: Table, feature: str, also_within: Sequence[Rows] = ()) -> Subspace:
    """The limit comes from images that the directions were not fitted on, as a request's will be."""
    distances = np.empty(len(table))
    for validation in table.validation_folds():
        rows = {feature: table.features[feature][validation]}
        distances[validation] = _subspace(table.features[feature][~validation], feature).distance(rows)
    parts = [distances, *(distances[rows] for rows in also_within)]
    limit = max(float(np.quantile(part, 1 - FALSE_ALARMS, method="higher")) for part in parts)
    return replace(_subspace(table.features[feature], feature), limit=limit)


def _subspace(x: np.ndarray, feature: str) -> Subspace:
    mean, spread = x.mean(axis=0), x.std(axis=0)
    scale = (1 / np.where(spread > 1e-6, spread, np.inf)).astype(np.float32)
    # Some must be left over to measure.
    count = min(DIRECTIONS, min(x.shape) // 2)
    *_, directions = randomized_svd((x - mean) * scale, count, random_state=0)
    return Subspace(feature, mean, scale, directions, np.inf)
