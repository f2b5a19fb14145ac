"""Forward hooks that pool activations on the device, each request into sums of its own."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from enum import IntEnum
from functools import partial, reduce
from itertools import accumulate, pairwise, starmap
from operator import add
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from groundglass.engine.sites import Component, Pooling, Site

Tap = tuple[Component, int]


class Role(IntEnum):
    """What a token is to its request. Every pooling is a mean over the tokens of some roles."""

    IMAGE = 0
    LAST_IMAGE = 1
    LAST_PROMPT = 2
    ANSWER = 3
    LAST_ANSWER = 4
    END = 5
    # Recorded in case it had a role, which only the pass itself could tell.
    NONE = 6


POOLED_ROLES = {
    Pooling.LAST_PROMPT: (Role.LAST_PROMPT,),
    Pooling.LAST_IMAGE: (Role.LAST_IMAGE,),
    Pooling.LAST_ANSWER: (Role.LAST_ANSWER,),
    Pooling.IMAGE_MEAN: (Role.IMAGE,),
    Pooling.ANSWER_MEAN: (Role.ANSWER,),
    Pooling.VISION_TAIL: (Role.IMAGE, Role.END),
    Pooling.VISION_TEXT_MEAN: (Role.IMAGE, Role.ANSWER),
}

# The positions in a chunk of tokens that have a role.
Marks = list[tuple[int, Role]]


class Sums(NamedTuple):
    """One step's states, summed to the shape (chunks, roles, the taps side by side)."""

    values: Tensor
    widths: dict[Tap, int]

    def of(self, chunk: int, taps: tuple[Tap, ...]) -> Tensor:
        if taps == tuple(self.widths):
            return self.values[chunk]
        columns = _columns(self.widths)
        return torch.cat([self.values[chunk, :, columns[tap]] for tap in taps], dim=1)


class Pool:
    """One request's running sums: a row per role, and its taps side by side."""

    def __init__(self, sites: Sequence[Site]) -> None:
        self.sites = sites
        self.taps: tuple[Tap, ...] = tuple(sorted({(site.component, site.layer) for site in sites}))
        self.roles = {role for site in sites for role in POOLED_ROLES[site.pooling]}
        self._counts: Counter[Role] = Counter()
        self._widths: dict[Tap, int] = {}
        self._sums = torch.zeros(())

    def add(self, sums: Sums, chunk: int, marks: Marks) -> None:
        counts = Counter(role for _, role in marks)
        if counts[Role.LAST_ANSWER] and self._counts.pop(Role.LAST_ANSWER, 0):
            self._sums[Role.LAST_ANSWER] = 0
        self._counts += counts
        self._widths = self._widths or {tap: sums.widths[tap] for tap in self.taps}
        self._sums = self._sums + sums.of(chunk, self.taps)

    def start_from(self, prefix: Pool) -> None:
        self._counts, self._widths, self._sums = prefix._counts.copy(), prefix._widths, prefix._sums

    def read(self, heads: int) -> dict[Site, NDArray[np.float32]]:
        """Copy to the host, once. A pooling over no tokens, such as an empty answer's, is zero."""
        if not self.sites:
            return {}
        sums, means, pooled = self._sums.cpu().numpy(), {}, {}
        for pooling in {site.pooling for site in self.sites}:
            roles = POOLED_ROLES[pooling]
            count = max(1, sum(self._counts[role] for role in roles))
            means[pooling] = reduce(add, (sums[role] for role in roles)) / count
        columns = _columns(self._widths)
        for site in self.sites:
            mean = means[site.pooling][columns[site.component, site.layer]]
            pooled[site] = mean if site.head is None else mean.reshape(heads, -1)[site.head]
        return pooled


@contextmanager
def recording(layers: Any, taps: Iterable[Tap], rows: Tensor) -> Iterator[dict[Tap, Tensor]]:
    """Hook `taps` for one packed pass, which fills the yielded dict with their states at `rows`."""
    picked: dict[Tap, Tensor] = {}

    def record(tap: Tap, _module: nn.Module, inputs: tuple[Tensor, ...], output: Any) -> None:
        # The heads' outputs exist apart only as the input of the output projection.
        states = inputs[0] if tap[0] is Component.HEADS else output
        picked[tap] = states.index_select(1, _on(states.device, rows))

    with ExitStack() as hooks:
        for tap in taps:
            hooks.enter_context(_module_at(layers, tap).register_forward_hook(partial(record, tap)))
        yield picked


def sum_by_role(picked: dict[Tap, Tensor], marks: Sequence[Marks], device: torch.device) -> Sums:
    """From a row for each mark of each chunk."""
    widths = {tap: picked[tap].shape[2] for tap in sorted(picked)}
    targets = [chunk * len(Role) + role for chunk, own in enumerate(marks) for _, role in own]
    states = torch.cat([_on(device, picked[tap]) for tap in widths], dim=2)[0, : len(targets)].float()
    sums = states.new_zeros(len(marks) * len(Role), states.shape[1])
    sums.index_add_(0, torch.tensor(targets, dtype=torch.long, device=device), states)
    return Sums(sums.view(len(marks), len(Role), -1), widths)


def _columns(widths: dict[Tap, int]) -> dict[Tap, slice]:
    return dict(zip(widths, starmap(slice, pairwise(accumulate(widths.values(), initial=0))), strict=True))


def _on(device: torch.device, tensor: Tensor) -> Tensor:
    """After a layer has emptied the processor's caches, even a `to` that does nothing is slow."""
    return tensor if tensor.device == device else tensor.to(device)


def _module_at(layers: Any, tap: Tap) -> nn.Module:
    component, index = tap
    layer = layers[index]
    module: nn.Module = {Component.RESIDUAL: layer, Component.MLP: layer.mlp}.get(component, layer.self_attn.o_proj)
    return module
