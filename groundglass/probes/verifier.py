"""The plan of `verify=auto`: which pass comes next, when to stop, and what the passes so far make of the answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from groundglass.labels import EMBEDDINGS

# For one answer, or a column for many.
Values = float | NDArray[np.float64]

# A mirage score nearer than this to 0 or 1 is left as it is.
_SURE = 0.1


def wants_blind_pass(mirage: Values) -> NDArray[np.bool_]:
    return np.asarray(np.abs(mirage - 0.5) < 0.5 - _SURE)


def still_same(steps: Sequence[str], measured: Mapping[str, Values]) -> NDArray[np.bool_]:
    return np.asarray(np.array([measured[f"same.{step}"] for step in steps if step != EMBEDDINGS]).all(axis=0))


def summarise_steps(steps: Sequence[str], probed: Values, measured: Mapping[str, Values]) -> NDArray[np.float64]:
    """The probe's logit, and how far these passes moved the answer. Bundles depend on the order."""
    own, others = measured["log_odds"], np.array([measured[f"log_odds.{step}"] for step in steps])
    squashed = np.arcsinh(np.array([own, others.min(axis=0), others.mean(axis=0)]))
    return np.stack(
        [logit(np.clip(probed, 1e-9, 1 - 1e-9)), *squashed, np.log(np.abs(others - own).mean(axis=0) + 0.1)], axis=-1
    )


@dataclass(frozen=True)
class Verifier:
    # In order. For each, the weights of `summarise_steps` and then a bias.
    steps: dict[str, NDArray[np.float64]]
    least_variance: float

    def is_unsure(self, probability: Values, step: str) -> NDArray[np.bool_]:
        """Each variant finds about half as many changes as the one before, so it takes twice the doubt."""
        variants_before = sum(name != EMBEDDINGS for name in self._until(step)[:-1])
        return np.asarray(probability * (1 - probability) > self.least_variance * 2**variants_before)

    def after(self, step: str, probed: Values, measured: Mapping[str, Values]) -> NDArray[np.float64]:
        """The consistency probability. The variants are the label's own, so a changed answer settles it at 0."""
        done, weights = self._until(step), self.steps[step]
        updated = expit(summarise_steps(done, probed, measured) @ weights[:-1] + weights[-1])
        return np.asarray(updated * still_same(done, measured))

    def _until(self, step: str) -> list[str]:
        names = list(self.steps)
        return names[: names.index(step) + 1]
