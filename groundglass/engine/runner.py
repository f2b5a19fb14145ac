"""One step of the model over a packed batch of sequences."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from groundglass.engine.attention import Layout, Span, lay_out
from groundglass.engine.batch import Batch
from groundglass.engine.choosing import choose
from groundglass.engine.families import Family
from groundglass.engine.graphs import Graphs, to_device
from groundglass.engine.hooks import Tap, recording, sum_by_role
from groundglass.engine.request import Choice
from groundglass.engine.sequence import Sequence
from groundglass.engine.slots import SCRATCH_SLOT, KeyValues

_MIN_GRAPH_KEYS = 256


class _Inputs(NamedTuple):
    tokens: Tensor
    positions: Tensor
    marked_rows: Tensor
    layout: Layout


class _Outputs(NamedTuple):
    hidden: Tensor
    marked_states: dict[Tap, Tensor]


class Runner:
    def __init__(self, family: Family, graphs: bool) -> None:
        self._family = family
        self._embed, self._head = family.model.get_input_embeddings(), family.model.get_output_embeddings()
        self._decoder = family.model.get_decoder()
        self._device: torch.device = self._embed.weight.device
        self.activation_dtype: torch.dtype = self._decoder.norm.weight.dtype
        self._key_values = KeyValues()
        self._graphs = Graphs[_Inputs, _Outputs](self._device) if graphs else None

    @contextmanager
    def giving_way(self, wanted: threading.Event) -> Iterator[None]:
        """Steps in it raise at the next layer once the event is set. On a GPU they are too short to need that."""

        def check(*_: object) -> None:
            if wanted.is_set():
                raise InterruptedError

        with ExitStack() as hooks:
            for layer in self._decoder.layers if self._device.type == "cpu" else ():
                hooks.enter_context(layer.register_forward_pre_hook(check))
            yield

    @torch.inference_mode()
    def step(self, sequences: list[Sequence]) -> None:
        """Advance every sequence. If the model raises, none has advanced and the step can be retried."""
        batch = Batch(self._family, self._key_values)
        for sequence in sequences:
            batch.add(sequence)
        hidden, states = self._run(batch)
        choices, log_probabilities = self._predict(hidden, batch)
        outcomes = []
        for chunk in batch.chunks:
            if owner := chunk.sequence:
                count = len(owner.expected())
                accepted = owner.accepted(list(islice(choices, count)))
                chunk.marks = owner.marks(trusted=max(0, len(accepted) - 1))
                outcomes.append((owner, accepted, list(islice(log_probabilities, count))))
        sums = sum_by_role(states, [chunk.marks for chunk in batch.chunks], self._device) if states else None

        for view, prefix in batch.new_prefixes.items():
            view.prefix = prefix
        for index, chunk in enumerate(batch.chunks):
            if chunk.continues:
                chunk.pool.start_from(chunk.continues.pool)
            if sums and chunk.marks:
                chunk.pool.add(sums, index, chunk.marks)
        for sequence, accepted, of_expected in outcomes:
            sequence.advance(accepted, of_expected)

    def _run(self, batch: Batch) -> _Outputs:
        spans = [chunk.span for chunk in batch.chunks]
        tokens = torch.tensor(batch.tokens)
        positions = torch.cat([chunk.positions for chunk in batch.chunks], dim=-1)
        marked = torch.tensor(
            [chunk.span.rows[at] for chunk in batch.chunks for at, _ in chunk.marks], dtype=torch.long
        )
        taps = frozenset(tap for chunk in batch.chunks for tap in chunk.pool.taps)
        forward = partial(self._forward, batch, taps)
        if self._key_values.reach(max(max(span.slots) for span in spans)) and self._graphs:
            self._graphs.clear()
        if not self._graphs or len(tokens) > len(spans) or batch.new_prefixes:
            inputs = _Inputs(tokens, positions, marked, lay_out(spans, self.activation_dtype))
            return forward(to_device(inputs, self._device))

        # Sizes are rounded up to powers of two, so that a few graphs serve every batch.
        size, keys = _power_of_two(len(spans)), _power_of_two(max(_MIN_GRAPH_KEYS, *(len(s.slots) for s in spans)))
        extra = (0, size - len(spans))
        spans += [Span(range(row, row + 1), [SCRATCH_SLOT]) for row in range(len(spans), size)]
        layout = lay_out(spans, self.activation_dtype, keys)
        # A generated token has at most two roles.
        inputs = _Inputs(pad(tokens, extra), pad(positions, extra), pad(marked, (0, 2 * size - len(marked))), layout)
        return self._graphs.run(forward, inputs, taps)

    def _forward(self, batch: Batch, taps: frozenset[Tap], inputs: _Inputs) -> _Outputs:
        family, tokens = self._family, inputs.tokens
        embeddings = self._embed(tokens).to(self.activation_dtype)
        image_rows = torch.zeros_like(tokens, dtype=torch.bool)
        images = []
        for chunk in batch.chunks:
            if chunk.image:
                rows = slice(chunk.span.rows.start, chunk.span.rows.stop)
                family.merge(tokens[rows], embeddings[rows], chunk.image)
                image_rows[rows] = tokens[rows] == family.image_token
                images.append(chunk.image)

        with recording(self._decoder.layers, taps, inputs.marked_rows) as states:
            output = self._decoder(
                inputs_embeds=embeddings[None],
                position_ids=inputs.positions,
                use_cache=False,
                layout=inputs.layout,
                key_values=self._key_values,
                **(family.decoder_options(image_rows, images) if images else {}),
            )
        return _Outputs(output.last_hidden_state[0], states)

    def _predict(self, hidden: Tensor, batch: Batch) -> tuple[Iterator[Choice], Iterator[float]]:
        if not batch.expected:
            return iter(()), iter(())
        return choose(self._head(hidden[batch.predicting_rows]).float(), batch.expected, batch.decodings)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
