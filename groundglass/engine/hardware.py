"""Which device and precision suit this machine."""

import torch

from groundglass.errors import SetupError
from groundglass.settings import Precision


def choose_device(setting: str) -> torch.device:
    if setting == "auto":
        setting = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    device = torch.device(setting)
    if (device.index or 0) >= torch.get_device_module(device).device_count():
        raise SetupError(f"GROUNDGLASS_DEVICE is {setting}, but PyTorch finds no such device.")
    return device


def choose_precision(setting: Precision, device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it. Emulated, it is slower than float32."""
    if setting != "auto":
        dtype: torch.dtype = getattr(torch, setting)
        return dtype
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    elif device.type == "mps":
        native = torch.backends.mps.is_macos_or_newer(14, 0)
    else:
        native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if native else torch.float32
