"""Every error that Groundglass raises on purpose. The message names the cause."""

from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from pydantic import ValidationError


class GroundglassError(Exception):
    """Base of all Groundglass errors."""

    @classmethod
    def from_validation(cls, error: "ValidationError") -> Self:
        """Names each field and its fault, but never its value, which may be a whole image."""
        return cls("; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:10]))


class InputError(GroundglassError):
    """The image or the text of a request cannot be used."""


class TooLargeError(InputError):
    """The input is past a stated size limit."""


class SetupError(GroundglassError):
    """A setting is wrong, or the model cannot be loaded."""


class BundleError(GroundglassError):
    """A probe bundle is missing, damaged or made for something else."""


class DataError(GroundglassError):
    """Training data cannot be read, or is not enough to fit probes on."""
