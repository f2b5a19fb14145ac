"""Serve a vision-language model, and say with every answer how far to trust it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from groundglass.errors import BundleError, GroundglassError, InputError, ServiceError, SetupError, TooLargeError

if TYPE_CHECKING:
    from groundglass.client import Client
    from groundglass.monitor import Monitor
    from groundglass.prediction import Prediction
    from groundglass.settings import Settings

__all__ = [
    "BundleError",
    "Client",
    "GroundglassError",
    "InputError",
    "Monitor",
    "Prediction",
    "ServiceError",
    "Settings",
    "SetupError",
    "TooLargeError",
]


def __getattr__(name: str) -> Any:
    # On first use: importing PyTorch takes seconds, and `groundglass --help` needs none of it.
    if name in __all__:
        return getattr(import_module(f"groundglass.{name.lower()}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
