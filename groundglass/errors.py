"""Every error that Groundglass raises on purpose. The message names the cause."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from pydantic import ValidationError


def describe_faults(faults: Sequence[Mapping[str, Any]]) -> str:
    """Names each field and its fault, but never its value, which may be a whole image."""
    causes = {"extra_forbidden": "This is not supported"}
    return "; ".join(f"{_field(fault)}: {causes.get(fault['type'], fault['msg'])}" for fault in faults[:10])


def _field(fault: Mapping[str, Any]) -> str:
    return ".".join(map(str, fault["loc"]))[:200]


class GroundglassError(Exception):
    """Base of all Groundglass errors."""


class InputError(GroundglassError):
    """The image or the text of a request cannot be used."""

    field: str | None = None

    @classmethod
    def from_validation(cls, error: ValidationError) -> Self:
        refusal = cls(describe_faults(error.errors()))
        refusal.field = _field(error.errors()[0])
        return refusal


class TooLargeError(InputError):
    """The input is past a stated size limit."""


class SetupError(GroundglassError):
    """A setting is wrong, or the model cannot be loaded."""


class BundleError(GroundglassError):
    """A probe bundle is missing, damaged or made for something else."""


class DataError(GroundglassError):
    """Training data cannot be read, or is not enough to fit probes on."""


class UnavailableError(GroundglassError):
    """Records cannot be stored or read at the moment."""


class ServiceError(GroundglassError):
    """The service refused or failed. `status` is None if it could not be reached."""

    def __init__(self, message: str, status: int | None = None, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after
