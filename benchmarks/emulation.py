"""Lets a CPU without bfloat16 round as one with it does, while it multiplies in float32."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from unittest.mock import patch

import torch
from torch import Tensor, nn

from groundglass.engine import loading, packed_linear

_forward = nn.Linear.forward


@contextmanager
def bfloat16_anywhere() -> Iterator[None]:
    """One difference remains: OpenVINO keeps float32 between the tower's products, where it would use bfloat16."""
    capabilities = torch.cpu.get_capabilities()
    if capabilities.get("avx512_bf16"):
        yield
        return
    print("bfloat16 is emulated")
    with (
        patch.object(torch.cpu, "get_capabilities", return_value={**capabilities, "avx512_bf16": True}),
        patch.object(nn.Linear, "forward", _rounding_forward),
        patch.object(loading, "PackedLinear", _RoundingPacked),
        patch.object(packed_linear, "PackedLinear", _RoundingPacked),
    ):
        yield


class _RoundingPacked(packed_linear.PackedLinear):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__(deepcopy(linear).float())
        self._rounded_to = linear.weight.dtype

    def forward(self, rows: Tensor) -> Tensor:
        return super().forward(rows.to(self._rounded_to).to(torch.float32)).to(self._rounded_to).to(rows.dtype)


def _rounding_forward(layer: nn.Linear, rows: Tensor) -> Tensor:
    if rows.dtype != torch.bfloat16 or not rows.is_cpu:
        return _forward(layer, rows)
    if not hasattr(layer, "rounding"):
        layer.rounding = _RoundingPacked(layer)
    product: Tensor = layer.get_submodule("rounding")(rows)
    return product
