"""Attention over a packed batch: many requests in one row, each with keys and values of its own.

The model's own layers run unchanged and without padding; only this function knows where a request ends.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

PACKED_ATTENTION = "groundglass_packed"


@dataclass
class KeyValues:
    """Per layer, a tensor of shape (2, heads, capacity, head size), made when that layer first runs."""

    capacity: int
    layers: dict[int, Tensor] = field(default_factory=dict)


@dataclass
class Segment:
    """The rows of a packed batch that continue one sequence from position `start`."""

    rows: slice
    start: int
    cache: KeyValues
    # Holds the first `start` positions. It may be filled by an earlier segment of the same batch.
    prefix: KeyValues | None = None
    mask: Tensor | None = None

    @property
    def end(self) -> int:
        return int(self.start + self.rows.stop - self.rows.start)


def _packed_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, *, segments: list[Segment], **options: Any
) -> tuple[Tensor, None]:
    layer = module.layer_idx
    fresh = torch.cat([key, value])
    outputs = []
    for segment in segments:
        start, end = segment.start, segment.end
        if (cached := segment.cache.layers.get(layer)) is None:
            cached = fresh.new_empty(2, fresh.shape[1], segment.cache.capacity, fresh.shape[3])
            segment.cache.layers[layer] = cached
        if segment.prefix is not None:
            cached[:, :, :start] = segment.prefix.layers[layer]
        cached[:, :, start:end] = fresh[:, :, segment.rows]
        # `is_causal` aligns its triangle to the first key, so a continuation needs a mask of its own.
        if start and end - start > 1 and segment.mask is None:
            segment.mask = query.new_full((end - start, end), -torch.inf).triu(start + 1)
        output = scaled_dot_product_attention(
            query[:, :, segment.rows],
            cached[:1, :, :end],
            cached[1:, :, :end],
            attn_mask=segment.mask,
            is_causal=start == 0,
            scale=options["scaling"],
            enable_gqa=True,
        )
        outputs.append(output.transpose(1, 2))
    return torch.cat(outputs, dim=1), None


AttentionInterface.register(PACKED_ATTENTION, _packed_attention)
