"""A bundle's probes together, and the two scores that they give."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from groundglass.probes.familiarity import Familiarity, Subspace
from groundglass.probes.linear import LinearProbe
from groundglass.probes.nonlinear import Network, Trees
from groundglass.probes.risk import Calibration
from groundglass.probes.verifier import Verifier

if TYPE_CHECKING:
    from groundglass.probes.features import Features

Probe = LinearProbe | Network | Trees


class Scores(NamedTuple):
    consistency: NDArray[np.float64]
    mirage: NDArray[np.float64]


@dataclass(frozen=True)
class Probes:
    consistency: Probe
    mirage: Probe
    content_free: LinearProbe
    familiarity: Familiarity
    # Bundles of format 1 have neither.
    verifier: Verifier | None = None
    calibration: Calibration | None = None

    @classmethod
    def from_plain(cls, stored: dict[str, Any]) -> "Probes":
        """The inverse of `dataclasses.asdict`."""
        known, verifier, calibration = stored["familiarity"], stored.get("verifier"), stored.get("calibration")
        return cls(
            _probe(stored["consistency"]),
            _probe(stored["mirage"]),
            LinearProbe(**stored["content_free"]),
            Familiarity(**known | {name: Subspace(**known[name]) for name in ("image", "question")}),
            Verifier(**verifier) if verifier else None,
            Calibration(**calibration) if calibration else None,
        )

    @property
    def feature_names(self) -> list[str]:
        parts = (self.consistency, self.mirage, self.content_free, self.familiarity)
        return sorted({name for part in parts for name in part.feature_names})

    def score(self, features: "Features") -> Scores:
        mirage = self.with_content_free(expit(self.mirage.logit(features)), features)
        return Scores(expit(self.consistency.logit(features)), mirage)

    def with_content_free(self, mirage: NDArray[np.float64], features: "Features") -> NDArray[np.float64]:
        return mirage_score(expit(self.content_free.logit(features)), mirage)


def mirage_score(content_free: NDArray[np.float64], mirage: NDArray[np.float64]) -> NDArray[np.float64]:
    """An answer is a mirage if the image is empty, or else if the model did not use it."""
    return content_free + (1 - content_free) * mirage


def _probe(stored: dict[str, Any]) -> Probe:
    kind: type[Probe] = LinearProbe if "weights" in stored else Trees if "roots" in stored else Network
    return kind(**stored)
