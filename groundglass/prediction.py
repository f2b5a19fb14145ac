"""A scored answer."""

from typing import Literal

from pydantic import BaseModel, Field

Reason = Literal["unfamiliar_image", "unfamiliar_question", "long_answer"]


class SeenImage(BaseModel, frozen=True):
    width: int = Field(description="The width at which the model saw the image, in pixels.")
    height: int = Field(description="The height at which the model saw the image, in pixels.")
    frames: int = Field(description="Frames or pages in the file. The model saw the first.")


class Prediction(BaseModel, frozen=True):
    id: str
    answer: str
    consistency_probability: float = Field(
        ge=0, le=1, description="The probability that the answer survives all 13 harmless changes to the image."
    )
    mirage_score: float = Field(ge=0, le=1, description="The probability that the answer does not rest on the image.")
    in_distribution: bool = Field(description="False if the probes were not measured on requests like this one.")
    reasons: list[Reason] = Field(description="Why `in_distribution` is false.")
    finish_reason: Literal["stop", "length"] = Field(description="`length` if `max_tokens` cut the answer off.")
    image: SeenImage
    model: str
    probe_version: str
    timings_ms: dict[str, float]
