"""Linear layers whose weights are laid out once for oneDNN's kernels, instead of in every call."""

import math

import torch
from torch import Tensor, nn

from groundglass.engine import hardware

# Only guides the choice of layout, which then serves any number of rows.
_TYPICAL_ROWS = 64
# Without AVX-512, MKL is a fifth faster than oneDNN on many rows, which from here on pays for unpacking the weights.
_UNPACKED_FROM_ROWS = 256


class PackedLinear(nn.Module):
    """Multiplies in the weights' precision, and returns the input's."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.out_features = linear.out_features
        self._dtype = linear.weight.dtype
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.data, _TYPICAL_ROWS)
        self._bias = None if linear.bias is None else linear.bias.data.clone()
        self._multiply = torch.ops.mkldnn._linear_pointwise.default
        self._unpacked_from = math.inf if hardware.cpu_has("avx512_f") else _UNPACKED_FROM_ROWS * linear.in_features

    def forward(self, rows: Tensor) -> Tensor:
        if rows.numel() >= self._unpacked_from:
            return nn.functional.linear(rows, self._weight.to_dense(), self._bias)
        product: Tensor = self._multiply(rows.to(self._dtype), self._weight, self._bias, "none", [], "")
        return product.to(rows.dtype)


def pack_linears(root: nn.Module) -> None:
    for name in [name for name, module in root.named_modules() if isinstance(module, nn.Linear)]:
        root.set_submodule(name, PackedLinear(root.get_submodule(name)))  # type: ignore[arg-type]
