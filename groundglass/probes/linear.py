"""The probes themselves: weights over named features, and the two scores that they give."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from groundglass.probes.familiarity import Familiarity, Subspace

if TYPE_CHECKING:
    from groundglass.probes.features import Features


@dataclass(frozen=True)
class LinearProbe:
    """Scaling, ensembling and calibration are all folded into the weights."""

    weights: "Features"
    bias: float

    def logit(self, features: "Features") -> NDArray[np.float64]:
        joined = np.concatenate([features[name] for name in self.weights], axis=-1)
        # Not `@`, which BLAS may spread over threads that compete with the engine's.
        return np.asarray(self.bias + (joined * self._joined).sum(axis=-1))

    @cached_property
    def _joined(self) -> NDArray[np.float64]:
        return np.concatenate(list(self.weights.values()), dtype=np.float64)


class Scores(NamedTuple):
    consistency: NDArray[np.float64]
    mirage: NDArray[np.float64]


@dataclass(frozen=True)
class Probes:
    consistency: LinearProbe
    mirage: LinearProbe
    content_free: LinearProbe
    familiarity: Familiarity

    @classmethod
    def from_plain(cls, stored: dict[str, Any]) -> "Probes":
        """The inverse of `dataclasses.asdict`."""
        known = stored["familiarity"]
        familiarity = Familiarity(**known | {name: Subspace(**known[name]) for name in ("image", "question")})
        linear = {name: LinearProbe(**stored[name]) for name in ("consistency", "mirage", "content_free")}
        return cls(**linear, familiarity=familiarity)

    @property
    def feature_names(self) -> list[str]:
        weighted = (*self.consistency.weights, *self.mirage.weights, *self.content_free.weights)
        return sorted({*weighted, *self.familiarity.feature_names})

    def score(self, features: "Features") -> Scores:
        linear = (self.consistency, self.mirage, self.content_free)
        consistency, mirage, content_free = (expit(probe.logit(features)) for probe in linear)
        # An answer is a mirage if the image is empty, or else if the model did not use it.
        return Scores(consistency, content_free + (1 - content_free) * mirage)
