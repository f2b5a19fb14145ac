"""Linear layers whose weights are laid out once for the CPU's kernels, instead of in every call."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

# Only guides the choice of layout, which then serves any number of rows.
_TYPICAL_ROWS = 64
# Half the gap between the smallest float16 numbers.
_NEGLIGIBLE = 2**-25


class PackedLinear(nn.Module):
    """Multiplies in the weights' precision, and returns the input's."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.out_features = linear.out_features
        self._dtype = linear.weight.dtype
        self._multiply = _pack(linear.weight.data, None if linear.bias is None else linear.bias.data.clone())

    def forward(self, rows: Tensor) -> Tensor:
        return self._multiply(rows.to(self._dtype)).to(rows.dtype)


def pack_linears(root: nn.Module) -> None:
    for name in [name for name, module in root.named_modules() if isinstance(module, nn.Linear)]:
        root.set_submodule(name, PackedLinear(root.get_submodule(name)))  # type: ignore[arg-type]


def _fits_in_16_bits(weight: Tensor) -> bool:
    # In slices that stay in the cache, which is four times as fast.
    return all(part.half().float().sub_(part).abs_().max() <= _NEGLIGIBLE for part in weight.split(128))


def _pack(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    if weight.dtype == torch.float32 and _fits_in_16_bits(weight):
        # Most checkpoints hold 16 bits. FBGEMM widens them as it multiplies, so a step reads half as many bytes.
        narrow = torch.ops.quantized.linear_prepack_fp16(weight, bias)
        return lambda rows: torch.ops.quantized.linear_dynamic_fp16.default(rows, narrow)
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
    return lambda rows: torch.ops.mkldnn._linear_pointwise.default(rows, packed, bias, "none", [], "")
