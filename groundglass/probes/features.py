"""The one feature function, for serving and training alike."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from groundglass.answers import normalise
from groundglass.engine.sites import Component, Pooling, Site
from groundglass.key_tokens import is_prose, key_spans
from groundglass.labels import log_odds
from groundglass.prompts import Question

# It would import PyTorch, which reading a bundle does not need.
if TYPE_CHECKING:
    from groundglass.engine.request import Generation

CANDIDATE_LAYERS = 8

# By name: a vector for one request, or a matrix with a row for each of many.
Features = dict[str, NDArray[np.float32]]


class _Statistics(NamedTuple):
    """Of the tokens that decide the answer. Bundles refer to these by name, so a name keeps its meaning for good."""

    least_margin: float
    log_least_margin: float
    log_odds: float
    asinh_log_odds: float
    reply_log_odds: float
    greatest_entropy: float
    log_length: float
    says_yes: bool
    says_no: bool
    has_options: bool
    has_system: bool
    is_free: bool
    is_prose: bool
    log_reply_length: float


OUTPUT_STATISTICS = tuple(f"output.{name}" for name in _Statistics._fields)


def extract_features(question: Question, generation: Generation) -> Features:
    statistics = np.array(_statistics(question, generation), np.float32)[:, None]
    hidden = {str(site): vector for site, vector in generation.activations.items()}
    return hidden | dict(zip(OUTPUT_STATISTICS, statistics, strict=True))


def stored_sites(layers: int) -> list[Site]:
    """Every layer, so that choosing among them later needs no model."""
    poolings = (Pooling.LAST_PROMPT, Pooling.ANSWER_MEAN, Pooling.IMAGE_MEAN)
    return [Site(Component.RESIDUAL, layer, pooling) for layer in range(layers) for pooling in poolings]


def spaced_layers(layers: int, count: int = CANDIDATE_LAYERS) -> list[int]:
    return sorted(set(np.linspace(layers - 1, 0, count, endpoint=False).round().astype(int).tolist()))


def candidate_features(layers: int) -> list[str]:
    """What the default fit reads: the output statistics, and the residual stream at evenly spaced layers."""
    chosen = spaced_layers(layers)
    return [*OUTPUT_STATISTICS, *(str(site) for site in stored_sites(layers) if site.layer in chosen)]


def sites_of(feature_names: Iterable[str]) -> tuple[Site, ...]:
    return tuple(Site.parse(name) for name in feature_names if name not in OUTPUT_STATISTICS)


def _statistics(question: Question, generation: Generation) -> _Statistics:
    key = [choice for span in key_spans(question, generation.pieces) for choice in generation.choices[span]]
    least_margin = min(choice.margin for choice in key)
    key_log_odds = log_odds(sum(choice.log_probability for choice in key))
    answer = normalise(generation.text)
    return _Statistics(
        least_margin=least_margin,
        log_least_margin=math.log1p(least_margin),
        log_odds=key_log_odds,
        asinh_log_odds=math.asinh(key_log_odds),
        reply_log_odds=log_odds(sum(choice.log_probability for choice in generation.choices)),
        greatest_entropy=max(choice.entropy for choice in key),
        log_length=math.log(len(key)),
        says_yes=answer == "yes",
        says_no=answer == "no",
        has_options=bool(question.options),
        has_system=bool(question.system),
        is_free=question.style == "free",
        is_prose=is_prose(question, generation.text),
        log_reply_length=math.log(len(generation.choices)),
    )
