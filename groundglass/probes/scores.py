"""A bundle's probes together, and the two scores that they give."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from groundglass.engine.sites import Site
from groundglass.prediction import Reason
from groundglass.probes.familiarity import Familiarity, Subspace
from groundglass.probes.features import Features, sites_of
from groundglass.probes.linear import LinearProbe
from groundglass.probes.nonlinear import Network, Trees
from groundglass.probes.risk import Calibration
from groundglass.probes.verifier import Values, Verifier

Probe = LinearProbe | Network | Trees


class Scores(NamedTuple):
    consistency: NDArray[np.float64]
    mirage: NDArray[np.float64]


class Reading(NamedTuple):
    """All that the probes make of one answer."""

    consistency: float
    mirage: float
    content_free: float
    departures: list[Reason]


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
    def from_plain(cls, stored: dict[str, Any]) -> Probes:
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

    @cached_property
    def sites(self) -> tuple[Site, ...]:
        return sites_of(self.feature_names)

    def score(self, features: Features) -> Scores:
        return self._scores(features, expit(self.content_free.logit(features)))

    def read(self, features: Features) -> Reading:
        content_free = expit(self.content_free.logit(features))
        departures = [reason for reason, holds in self.familiarity.departures(features).items() if holds]
        consistency, mirage = self._scores(features, content_free)
        return Reading(float(consistency), float(mirage), float(content_free), departures)

    def _scores(self, features: Features, content_free: NDArray[np.float64]) -> Scores:
        mirage = mirage_score(content_free, expit(self.mirage.logit(features)))
        return Scores(expit(self.consistency.logit(features)), mirage)


def mirage_score(content_free: Values, mirage: NDArray[np.float64]) -> NDArray[np.float64]:
    """An answer is a mirage if the image is empty, or else if the model did not use it."""
    return content_free + (1 - content_free) * mirage


def _probe(stored: dict[str, Any]) -> Probe:
    kind: type[Probe] = LinearProbe if "weights" in stored else Trees if "roots" in stored else Network
    return kind(**stored)
