"""A scored answer."""

from typing import Literal

from pydantic import BaseModel, Field

Reason = Literal[
    "unfamiliar_image",
    "unfamiliar_question",
    "long_answer",
    "no_image",
    "several_images",
    "system_prompt",
    "history",
    "sampled",
]
# These can change with the traffic. The others follow from how a client is written.
UNFAMILIAR: frozenset[Reason] = frozenset(("unfamiliar_image", "unfamiliar_question"))


class SeenImage(BaseModel, frozen=True):
    width: int = Field(description="The width at which the model saw the image, in pixels.")
    height: int = Field(description="The height at which the model saw the image, in pixels.")
    frames: int = Field(description="Frames or pages in the file. The model saw the first.")


class Prediction(BaseModel, frozen=True):
    """The scores and `image` are null only for a chat without an image."""

    id: str
    answer: str
    consistency_probability: float | None = Field(
        ge=0, le=1, description="The probability that the answer survives all 13 harmless changes to the image."
    )
    mirage_score: float | None = Field(
        ge=0, le=1, description="The probability that the answer does not rest on the image."
    )
    in_distribution: bool = Field(description="False if the probes were not measured on requests like this one.")
    reasons: list[Reason] = Field(description="Why `in_distribution` is false.")
    finish_reason: Literal["stop", "length"] = Field(description="`length` if `max_tokens` cut the answer off.")
    image: SeenImage | None
    model: str
    probe_version: str
    timings_ms: dict[str, float]


class Token(BaseModel, frozen=True):
    text: str
    log_probability: float
    alternatives: list[tuple[str, float]]


class Answer(BaseModel, frozen=True):
    """A prediction, and what a chat client may ask for beside it."""

    prediction: Prediction
    tokens: list[Token]
    prompt_tokens: int
    completion_tokens: int


def is_low_consistency(probability: float | None) -> bool:
    return probability is not None and probability < 0.5


def is_mirage(score: float | None) -> bool:
    return score is not None and score > 0.5
