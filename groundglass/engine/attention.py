"""Attention over a packed batch: many requests in one row, each seeing only its own slots.

The model's own layers run unchanged and without padding; only this function knows where a request ends. It reads
the batch's shape from tensors alone, so a CUDA graph can replay it for another batch.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from groundglass.engine.slots import KeyValues

PACKED_ATTENTION = "groundglass_packed"
_BLOCK_ROWS = 256


class Span(NamedTuple):
    """The rows of a packed batch that continue one sequence, and that sequence's slots up to the last of them."""

    rows: range
    slots: list[int]


class Group(NamedTuple):
    """Spans of about one size, which attend in one call. Without a mask, attention is plainly causal."""

    query_rows: Tensor
    key_slots: Tensor
    mask: Tensor | None


class Layout(NamedTuple):
    # For each packed row: where its keys and values go, and which of the groups' outputs is its own.
    slots: Tensor
    outputs: Tensor
    groups: list[Group]


def lay_out(spans: Sequence[Span], dtype: torch.dtype, keys: int | None = None) -> Layout:
    """With `keys`, all spans are padded to that many.

    Otherwise a span's padding depends on nothing but itself, so its batch cannot change how its sums round.
    """
    by_shape: dict[tuple[int, int, bool], list[Span]] = defaultdict(list)
    for span in (block for whole in spans for block in _blocks(whole)):
        queries, length = len(span.rows), len(span.slots)
        if queries == length > 1:
            by_shape[queries, length, True].append(span)
        else:
            by_shape[_round_up(queries, 8) if queries > 1 else 1, keys or _round_up(length, 32), False].append(span)

    outputs, groups, filled = np.empty(spans[-1].rows.stop, np.int64), [], 0
    for (queries, length, causal), members in by_shape.items():
        rows = np.array([_padded(span.rows, queries) for span in members])
        slots = np.array([_padded(span.slots, length) for span in members])
        mask = None
        if not causal:
            positions = rows + np.array([[len(span.slots) - span.rows.stop] for span in members])
            hidden = torch.from_numpy(np.arange(length) > positions[:, None, :, None])
            mask = torch.zeros(hidden.shape, dtype=dtype).masked_fill_(hidden, -torch.inf)
        groups.append(Group(torch.from_numpy(rows), torch.from_numpy(slots), mask))
        for span in members:
            outputs[span.rows] = range(filled, filled + len(span.rows))
            filled += queries
    written = [slot for span in spans for slot in span.slots[-len(span.rows) :]]
    return Layout(torch.tensor(written), torch.from_numpy(outputs), groups)


def _blocks(span: Span) -> Iterator[Span]:
    """A mask saves no work, so a long text that follows a prefix attends in blocks, each to the keys up to its end."""
    before = len(span.slots) - len(span.rows)
    size = _BLOCK_ROWS if before else len(span.rows)
    for start in range(0, len(span.rows), size):
        yield Span(span.rows[start : start + size], span.slots[: before + start + size])


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _padded(values: Sequence[int], length: int) -> list[int]:
    """With its own last value: another request's slot could hold a NaN, which no mask hides."""
    return [*values, *[values[-1]] * (length - len(values))]


def _packed_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, **options: Any
) -> tuple[Tensor, None]:
    layout: Layout = options["layout"]
    store: KeyValues = options["key_values"]
    fresh = torch.cat([key, value]).permute(2, 0, 1, 3)
    table = store.table(module.layer_idx, fresh).index_copy_(0, layout.slots, fresh)
    packed = query[0].transpose(0, 1)
    outputs = [_attend(packed, table, group, options["scaling"]) for group in layout.groups]
    return torch.cat(outputs).index_select(0, layout.outputs)[None], None


def _attend(packed: Tensor, table: Tensor, group: Group, scale: float) -> Tensor:
    (spans, count), (heads, size) = group.query_rows.shape, packed.shape[1:]
    queries = packed.index_select(0, group.query_rows.view(-1))
    keys, values = (
        table.index_select(0, group.key_slots.view(-1)).view(spans, -1, *table.shape[1:]).permute(2, 0, 3, 1, 4)
    )
    if count == 1:
        # The heads that share a key act as one head with several queries, which reads that key once.
        queries = queries.view(spans, keys.shape[1], -1, size)
        return scaled_dot_product_attention(queries, keys, values, group.mask, scale=scale).reshape(-1, heads, size)
    queries = queries.view(spans, count, heads, size).transpose(1, 2)
    output = scaled_dot_product_attention(
        queries, keys, values, group.mask, is_causal=group.mask is None, scale=scale, enable_gqa=True
    )
    return output.transpose(1, 2).reshape(-1, heads, size)


AttentionInterface.register(PACKED_ATTENTION, _packed_attention)
