"""Suits the device, the precision and the allocator to this machine."""

import ctypes
import platform

import torch

from groundglass.errors import SetupError
from groundglass.settings import Precision

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def choose_device(setting: str) -> torch.device:
    if setting == "auto":
        setting = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    device = torch.device(setting)
    if (device.index or 0) >= torch.get_device_module(device).device_count():
        raise SetupError(f"GROUNDGLASS_DEVICE is {setting}, but PyTorch finds no such device.")
    return device


def choose_precision(setting: Precision, device: torch.device, int8_supported: bool) -> Precision:
    """The narrowest that the hardware computes in. Emulated, bfloat16 is slower than float32."""
    cpu = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    # Without VNNI, the sums of an 8-bit product overflow.
    int8 = int8_supported and bool(cpu.get("avx512_vnni") or cpu.get("avx_vnni"))
    if setting == "int8" and not int8:
        raise SetupError("GROUNDGLASS_PRECISION=int8 needs an Idefics3 or SmolVLM model on an x86 CPU with VNNI.")
    if setting != "auto":
        return setting
    if device.type == "cuda":
        bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)
    elif device.type == "mps":
        bfloat16 = torch.backends.mps.is_macos_or_newer(14, 0)
    else:
        bfloat16 = bool(cpu.get("avx512_bf16"))
    return "bfloat16" if bfloat16 else "int8" if int8 else "float32"


def reuse_freed_memory() -> None:
    """By default glibc returns each large activation to the kernel, and the next layer faults it in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
        mallopt(_M_TOP_PAD, 64 * 2**20)
