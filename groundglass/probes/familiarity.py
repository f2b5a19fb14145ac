"""Whether a request is like those that the probes were trained on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from groundglass.prediction import Reason
from groundglass.probes.features import Features

REPLY_LENGTH, HAS_SYSTEM = "output.log_reply_length", "output.has_system"


@dataclass(frozen=True)
class Subspace:
    """The few directions in which a feature varied in training. What lies far off them is new."""

    feature: str
    mean: NDArray[np.float32]
    scale: NDArray[np.float32]
    directions: NDArray[np.float32]
    limit: float

    def distance(self, features: Features) -> NDArray[np.float64]:
        standardised = (features[self.feature] - self.mean) * self.scale
        off = standardised - standardised @ self.directions.T @ self.directions
        return np.asarray(np.square(off, dtype=np.float64).mean(axis=-1))


@dataclass(frozen=True)
class Familiarity:
    image: Subspace
    question: Subspace
    log_longest_reply: float
    knows_system_prompts: bool

    @property
    def feature_names(self) -> list[str]:
        return [self.image.feature, self.question.feature, REPLY_LENGTH, HAS_SYSTEM]

    def departures(self, features: Features) -> dict[Reason, NDArray[np.bool_]]:
        return {
            "unfamiliar_image": self.image.distance(features) > self.image.limit,
            "unfamiliar_question": self.question.distance(features) > self.question.limit,
            "long_answer": features[REPLY_LENGTH][..., 0] > self.log_longest_reply,
            "system_prompt": (features[HAS_SYSTEM][..., 0] == 1) & (not self.knows_system_prompts),
        }
