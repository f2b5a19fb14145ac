"""The papers' nonlinear probes as plain arrays, each over one feature. Calibration is folded in."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from groundglass.probes.features import Features


@dataclass(frozen=True)
class Network:
    """Two layers with GELU between them."""

    feature: str
    first: NDArray[np.float32]
    first_bias: NDArray[np.float32]
    second: NDArray[np.float32]
    bias: float

    @property
    def feature_names(self) -> list[str]:
        return [self.feature]

    def logit(self, features: Features) -> NDArray[np.float64]:
        hidden = features[self.feature].astype(np.float64) @ self.first + self.first_bias
        return np.asarray((hidden * ndtr(hidden)) @ self.second + self.bias)


@dataclass(frozen=True)
class Trees:
    """The sum of the leaves that a row reaches. All trees' nodes are in one list, and a leaf leads to itself."""

    feature: str
    roots: NDArray[np.int32]
    columns: NDArray[np.int32]
    thresholds: NDArray[np.float64]
    left: NDArray[np.int32]
    right: NDArray[np.int32]
    values: NDArray[np.float64]
    bias: float

    @property
    def feature_names(self) -> list[str]:
        return [self.feature]

    def logit(self, features: Features) -> NDArray[np.float64]:
        x = features[self.feature]
        nodes = np.broadcast_to(self.roots, (*x.shape[:-1], len(self.roots)))
        while (self.left[nodes] != nodes).any():
            goes_left = np.take_along_axis(x, self.columns[nodes], axis=-1) <= self.thresholds[nodes]
            nodes = np.where(goes_left, self.left[nodes], self.right[nodes])
        return np.asarray(self.values[nodes].sum(axis=-1) + self.bias)
