"""Lays out one step: every sequence's next tokens in a single row, after any prefix that is still missing."""

from dataclasses import dataclass

from torch import Tensor

from groundglass.conversation import Decoding
from groundglass.engine.attention import Span
from groundglass.engine.families import Encoded, Family
from groundglass.engine.hooks import Marks, Pool, Role
from groundglass.engine.request import Prefix, Scene, View
from groundglass.engine.sequence import Sequence
from groundglass.engine.slots import KeyValues, Slots


@dataclass
class Chunk:
    """Consecutive tokens of one sequence, or of a prefix that sequences share."""

    span: Span
    positions: Tensor
    marks: Marks
    pool: Pool
    sequence: Sequence | None = None
    continues: Prefix | None = None
    image: Encoded | None = None


class Batch:
    def __init__(self, family: Family, key_values: KeyValues) -> None:
        self._family = family
        self._key_values = key_values
        self.tokens: list[int] = []
        self.chunks: list[Chunk] = []
        self.new_prefixes: dict[View | Scene, Prefix] = {}
        self.predicting_rows: list[int] = []
        self.expected: list[int] = []
        self.decodings: list[tuple[Decoding, int]] = []

    def add(self, sequence: Sequence) -> None:
        view, prefix = sequence.request.view, None
        if not sequence.slots or not sequence.cached:
            prefix = self._prefix(sequence, view) if view else None
            sequence.slots = Slots(self._key_values, prefix.slots if prefix else None)
            sequence.position_shift = prefix.position_shift if prefix else 0
        tokens, shift = sequence.next_tokens(), sequence.position_shift
        start, end = sequence.start, sequence.start + len(tokens)
        span = Span(self._extend(tokens), sequence.slots.first(end))
        positions = self._family.text_positions(start + shift, end + shift)
        self.chunks.append(Chunk(span, positions, sequence.marks(), sequence.pool, sequence, prefix))
        expected = sequence.expected()
        self.predicting_rows += range(len(self.tokens) - len(expected), len(self.tokens))
        self.expected += expected
        self.decodings += [(sequence.request.decoding, len(sequence.choices) + at) for at in range(len(expected))]

    def _prefix(self, sequence: Sequence, view: View | Scene) -> Prefix:
        request, family = sequence.request, self._family
        tokens = request.prompt[: request.prefix_length]
        for known in (self.new_prefixes.get(view), view.prefix):
            if known and known.tokens == tokens and sequence.pool.taps in (known.pool.taps, ()):
                return known

        encoded = Encoded.join([self._encode(each) for each in view.views])
        positions = family.image_positions(tokens, encoded)
        shift = int(positions.max()) + 1 - len(tokens)
        prefix = Prefix(tokens, Slots(self._key_values), Pool(request.sites), shift)
        image = [at for at, token in enumerate(tokens) if token == family.image_token]
        marks = [*((at, Role.IMAGE) for at in image), (image[-1], Role.LAST_IMAGE)] if request.sites else []
        span = Span(self._extend(tokens), prefix.slots.first(len(tokens)))
        self.chunks.append(Chunk(span, positions, marks, prefix.pool, image=encoded))
        self.new_prefixes[view] = prefix
        return prefix

    def _encode(self, view: View) -> Encoded:
        if not isinstance(view.content, Encoded):
            view.content = self._family.encode(view.content)
        return view.content

    def _extend(self, tokens: list[int]) -> range:
        self.tokens += tokens
        return range(len(self.tokens) - len(tokens), len(self.tokens))
