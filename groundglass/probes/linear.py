"""The probes themselves: weights over named features, and the two scores that they give."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

if TYPE_CHECKING:
    from groundglass.probes.features import Features


@dataclass(frozen=True)
class LinearProbe:
    """Scaling, ensembling and calibration are all folded into the weights."""

    weights: "Features"
    bias: float

    def logit(self, features: "Features") -> NDArray[np.float64]:
        return np.asarray(
            self.bias + sum(features[name] @ weight.astype(np.float64) for name, weight in self.weights.items())
        )


class Scores(NamedTuple):
    consistency: NDArray[np.float64]
    mirage: NDArray[np.float64]


class Probes(NamedTuple):
    consistency: LinearProbe
    mirage: LinearProbe
    content_free: LinearProbe

    @property
    def feature_names(self) -> list[str]:
        return sorted({name for probe in self for name in probe.weights})

    def score(self, features: "Features") -> Scores:
        consistency, mirage, content_free = (expit(probe.logit(features)) for probe in self)
        # An answer is a mirage if the image is empty, or else if the model did not use it.
        return Scores(consistency, content_free + (1 - content_free) * mirage)
