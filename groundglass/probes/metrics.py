"""How a bundle measured, as its manifest records it. A figure is None where the rows cannot give one."""

from pydantic import BaseModel

ALL, MEAN, FREE, SYSTEM, HELD_OUT = "all", "mean of files", "free", "system prompt", "held out"
OUTPUT_STATISTIC, PAPER, TEXT_ONLY = "output statistic", "paper's probe", "text only"


class Figure(BaseModel):
    value: float | None
    # The central 95% over resamples of images.
    interval: tuple[float, float] | None


class Rival(BaseModel):
    auroc: float | None
    # The probe's AUROC less the rival's, on the same resamples.
    lead: Figure


class Result(BaseModel):
    """One score on one set of rows."""

    score: str
    data: str
    # Those that a mean is over.
    files: list[str]
    rows: int
    positive_share: float
    auroc: Figure
    calibration_error: float
    rivals: dict[str, Rival]


class Share(Figure):
    of: str
    rows: int


class Verified(BaseModel):
    """Consistency on one set of rows, under one way of verifying."""

    method: str
    data: str
    # The mean cost, counted in passes over a new image.
    passes: float
    auroc: Figure
    calibration_error: float


class Decided(BaseModel):
    """The accepted answers of one set of rows, at the default risk."""

    verify: str
    data: str
    rows: int
    accepted: Figure
    inconsistent: Figure
    accuracy: Figure


class Metrics(BaseModel):
    training_images: int
    held_out_images: int
    results: list[Result]
    shares: list[Share]
    verified: list[Verified] = []
    decided: list[Decided] = []
