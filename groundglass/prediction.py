"""A scored answer."""

from typing import Literal

from pydantic import BaseModel, Field

Verify = Literal["none", "auto", "full"]
Decision = Literal["accept", "review"]
# Why a request is out of distribution.
Departure = Literal[
    "unfamiliar_image",
    "unfamiliar_question",
    "long_answer",
    "no_image",
    "several_images",
    "system_prompt",
    "history",
    "sampled",
    "no_probes",
]
Reason = Literal[Departure, "below_threshold", "no_threshold", "mirage", "cut_off"]
# These can change with the traffic. The others follow from how a client is written.
UNFAMILIAR: frozenset[Reason] = frozenset(("unfamiliar_image", "unfamiliar_question"))


class SeenImage(BaseModel, frozen=True):
    width: int = Field(description="The width at which the model saw the image, in pixels.")
    height: int = Field(description="The height at which the model saw the image, in pixels.")
    frames: int = Field(description="Frames or pages in the file. The model saw the first.")


class Verification(BaseModel, frozen=True):
    """A field is null if the pass that it comes from was not made."""

    mode: Literal["auto", "full"]
    ran: list[str] = Field(description="In order: `blind`, `embeddings`, or a variant's name.")
    changed: dict[str, str | None] = Field(description="The variants that changed the answer, and to what.")
    majority_answer: str | None = Field(description="Over the original and the variants that ran.")
    blind_answer: str | None = Field(description="The answer without the image.")
    evidence: float | None = Field(description="What the image added to the answer's log-odds.")
    prior_harnessing: float | None = Field(description="For a mirage: what the question added to its log-probability.")
    mechanism_hypothesis: Literal["textual_bias", "spurious_image"] | None = Field(
        description="For a mirage: the mechanism that prior harnessing suggests. It is a hypothesis, not a finding."
    )


class Prediction(BaseModel, frozen=True):
    """The scores are null for a chat without an image, and for a model without probes unless it is verified."""

    id: str
    answer: str
    consistency_probability: float | None = Field(
        ge=0, le=1, description="The probability that the answer survives all 13 harmless changes to the image."
    )
    mirage_score: float | None = Field(
        ge=0, le=1, description="The probability that the answer does not rest on the image."
    )
    decision: Decision = Field(description="`accept` if there is no reason for review.")
    in_distribution: bool = Field(description="False if the probes were not measured on requests like this one.")
    reasons: list[Reason] = Field(description="Why the answer needs review.")
    verification: Verification | None
    finish_reason: Literal["stop", "length"] = Field(description="`length` if `max_tokens` cut the answer off.")
    image: SeenImage | None
    model: str
    probe_version: str | None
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


def in_milliseconds(seconds: dict[str, float]) -> dict[str, float]:
    return {stage: round(1000 * spent, 1) for stage, spent in seconds.items()}
