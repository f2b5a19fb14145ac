"""Suits the device, the precision, the back end and the allocator to this machine."""

import ctypes
import os
import platform
from typing import Any

import torch

from groundglass.errors import SetupError
from groundglass.settings import Backend, Precision, Settings

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
# The rest of each GPU is for keys, values and activations.
_WEIGHTS_SHARE = 0.8


def choose_device(setting: str) -> torch.device:
    if setting == "auto":
        setting = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    device = torch.device(setting)
    if (device.index or 0) >= torch.get_device_module(device).device_count():
        raise SetupError(f"GROUNDGLASS_DEVICE is {setting}, but PyTorch finds no such device.")
    return device


def choose_placement(device: torch.device) -> dict[str, Any]:
    """Options for `from_pretrained`. A model takes as few GPUs as it needs, unless one was named."""
    if device != torch.device("cuda") or torch.cuda.device_count() == 1:
        return {"device_map": device}
    free = (torch.cuda.mem_get_info(index)[0] for index in range(torch.cuda.device_count()))
    return {"device_map": "sequential", "max_memory": dict(enumerate(int(_WEIGHTS_SHARE * size) for size in free))}


def choose_precision(setting: Precision, device: torch.device) -> Precision:
    """The narrowest that the hardware computes in. Emulated, bfloat16 is slower than float32."""
    if setting != "auto":
        return setting
    if device.type == "cuda":
        bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)
    elif device.type == "mps":
        bfloat16 = torch.backends.mps.is_macos_or_newer(14, 0)
    else:
        bfloat16 = _cpu_has("avx512_bf16")
    return "bfloat16" if bfloat16 else "float32"


def runs_natively_on_x86(precision: Precision, device: torch.device) -> bool:
    """Where OpenVINO and packed weights are used. Neither has been measured on Arm."""
    native = precision == "float32" or (precision == "bfloat16" and _cpu_has("avx512_bf16"))
    return device.type == "cpu" and _cpu_has("avx2") and native


def choose_backend(settings: Settings, device: torch.device, compilable: bool) -> Backend:
    possible: list[Backend] = ["torch"]
    if compilable and runs_natively_on_x86(choose_precision(settings.precision, device), device):
        possible += ["openvino", "openvino-int8"]
    if settings.backend == "auto":
        # Whoever names a precision gets no narrower one.
        return possible[-1] if settings.precision == "auto" else possible[:2][-1]
    if settings.backend not in possible:
        raise SetupError(
            f"GROUNDGLASS_BACKEND is {settings.backend}, but this model, device and precision allow only "
            f"{' or '.join(possible)}. OpenVINO runs SmolVLM and Idefics3 on x86 CPUs."
        )
    return settings.backend


def keep_float32_exact() -> None:
    """By default cuDNN rounds a float32 convolution's inputs to 10 bits."""
    torch.backends.cudnn.allow_tf32 = False


def has_vnni() -> bool:
    return _cpu_has("avx512_vnni", "avx_vnni")


def _cpu_has(*any_of: str) -> bool:
    return any(map(torch.cpu.get_capabilities().get, any_of))


def limit_kernel_caches() -> None:
    """oneDNN and PyTorch each keep a kernel for the last 1,024 shapes of product, which comes to 700 MB."""
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "128")


def reuse_freed_memory() -> None:
    """By default glibc returns each large activation to the kernel, and the next layer faults it in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        # What loading freed will not be needed again.
        libc.malloc_trim(0)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
        libc.mallopt(_M_TOP_PAD, 64 * 2**20)
