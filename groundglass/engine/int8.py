"""Linear layers in 8-bit integers, for CPUs that multiply those three times as fast as float32.

A few outlying channels would use up the 8 bits. Rotating inputs and weights alike spreads them over their
neighbours and leaves the product unchanged, so no calibration data is needed.
"""

import math

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn

_BLOCK = 64
_ZERO_POINT = 128
# Converting to an integer truncates; the extra half makes it round.
_OFFSET = torch.tensor(_ZERO_POINT + 0.5)


class _Quantiser:
    """Rotates and scales each row. The query, key and value projections share one input, and so one result."""

    def __init__(self, width: int) -> None:
        size = math.gcd(width, _BLOCK)
        signs = torch.randint(2, (size, 1), generator=torch.Generator().manual_seed(0)) * 2 - 1
        self._rotation = torch.from_numpy(hadamard(size)).float() * signs / math.sqrt(size)
        self._last: tuple[Tensor, Tensor, Tensor] | None = None

    def __call__(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Unsigned levels, and a scale for each row."""
        if self._last is None or self._last[0] is not rows:
            rotated = (rows.reshape(-1, len(self._rotation)) @ self._rotation).view(-1, rows.shape[-1])
            scales = torch.maximum(rotated.amax(1, True), -rotated.amin(1, True)).clamp_min_(1e-12) / 127
            self._last = rows, torch.addcdiv(_OFFSET, rotated, scales, out=rotated).to(torch.uint8), scales
        return self._last[1:]


class Int8Linear(nn.Module):
    def __init__(self, linear: nn.Linear, quantise: _Quantiser) -> None:
        super().__init__()
        levels, scales = quantise(linear.weight.data)
        self._quantise = quantise
        self._weight = torch.ops.onednn.qlinear_prepack((levels.int() - _ZERO_POINT).to(torch.int8), None)
        self._scales = scales[:, 0]
        self._zero_points = torch.zeros(len(scales), dtype=torch.long)
        self._bias = torch.zeros(len(scales)) if linear.bias is None else linear.bias.data

    def forward(self, rows: Tensor) -> Tensor:
        levels, scales = self._quantise(rows)
        # The kernel takes one scale for all rows, so each row's own is applied after it, with the bias.
        inputs, weights = (levels, 1.0, _ZERO_POINT), (self._weight, self._scales, self._zero_points)
        product = torch.ops.onednn.qlinear_pointwise(*inputs, *weights, None, 1.0, 0, torch.float32, "none", [], "")
        return torch.addcmul(self._bias, product, scales, out=product).view(*rows.shape[:-1], -1)


def quantise_linears(root: nn.Module) -> None:
    quantisers: dict[int, _Quantiser] = {}
    for name, module in list(root.named_modules()):
        if isinstance(module, nn.Linear):
            quantiser = quantisers.setdefault(module.in_features, _Quantiser(module.in_features))
            root.set_submodule(name, Int8Linear(module, quantiser))
