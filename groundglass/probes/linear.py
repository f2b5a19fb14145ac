"""A linear probe: weights over named features."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from groundglass.probes.features import Features


@dataclass(frozen=True)
class LinearProbe:
    """Scaling, ensembling and calibration are all folded into the weights."""

    weights: Features
    bias: float

    @property
    def feature_names(self) -> list[str]:
        return list(self.weights)

    def logit(self, features: Features) -> NDArray[np.float64]:
        joined = np.concatenate([features[name] for name in self.weights], axis=-1)
        # Not `@`, which BLAS may spread over threads that compete with the engine's.
        return np.asarray(self.bias + (joined * self._joined).sum(axis=-1))

    @cached_property
    def _joined(self) -> NDArray[np.float64]:
        return np.concatenate(list(self.weights.values()), dtype=np.float64)
