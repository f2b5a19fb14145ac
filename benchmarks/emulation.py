"""Lets a CPU without bfloat16 or VNNI round as one with them does, while it multiplies in float32."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from groundglass.engine import hardware, loading, packed_linear
from groundglass.engine.vision import int8

_forward = nn.Linear.forward
_quantise_weights = int8._quantise_weights


@contextmanager
def missing_instructions() -> Iterator[None]:
    """One difference remains: OpenVINO keeps float32 between the tower's products, where it would use bfloat16."""
    patches: list[Any] = [patch.object(hardware, "cpu_has", return_value=True)]
    with ExitStack() as stack:
        if not hardware.cpu_has("avx512_bf16"):
            print("bfloat16 is emulated")
            patches.append(patch.object(nn.Linear, "forward", _rounding_forward))
            patches += [patch.object(module, "PackedLinear", _RoundingPacked) for module in (loading, packed_linear)]
        if not hardware.cpu_has("avx512_vnni", "avx_vnni"):
            print("int8 is emulated")
            # The emulated graph must not reach the cache that the service reads.
            patches.append(patch.dict("os.environ", GROUNDGLASS_DATA_DIR=stack.enter_context(TemporaryDirectory())))
            patches.append(patch.object(int8, "_quantise_weights", _rounded_weights))
        for each in patches:
            stack.enter_context(each)
        yield


class _RoundingPacked(packed_linear.PackedLinear):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__(deepcopy(linear).float())
        self._rounded_to = linear.weight.dtype

    def forward(self, rows: Tensor) -> Tensor:
        return super().forward(rows.to(self._rounded_to).to(torch.float32)).to(self._rounded_to).to(rows.dtype)


def _rounding_forward(layer: nn.Linear, rows: Tensor) -> Tensor:
    if rows.dtype != torch.bfloat16:
        return _forward(layer, rows)
    if not hasattr(layer, "rounding"):
        layer.rounding = _RoundingPacked(layer)
    product: Tensor = layer.get_submodule("rounding")(rows)
    return product


def _rounded_weights(*arguments: Any) -> Any:
    levels, scales = _quantise_weights(*arguments).input_values()
    return int8.ops.constant(levels.get_node().input_value(0).get_node().data * scales.get_node().data)
