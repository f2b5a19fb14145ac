"""Lays out one step: every sequence's next tokens in a single row, after any prefix that is still missing."""

from dataclasses import dataclass

from torch import Tensor

from groundglass.engine.attention import KeyValues, Segment
from groundglass.engine.families import Encoded, Family
from groundglass.engine.hooks import Marks, Pool, Role
from groundglass.engine.request import Prefix, View
from groundglass.engine.sequence import Sequence


@dataclass
class Chunk:
    """Consecutive tokens of one sequence, or of a prefix that sequences share."""

    segment: Segment
    positions: Tensor
    marks: Marks
    pool: Pool
    continues: Prefix | None = None
    image: Encoded | None = None


class Batch:
    def __init__(self, family: Family) -> None:
        self._family = family
        self.tokens: list[int] = []
        self.chunks: list[Chunk] = []
        self.new_prefixes: dict[View, Prefix] = {}
        self.predicting_rows: list[int] = []
        self.expected: list[int] = []

    def add(self, sequence: Sequence) -> None:
        view, prefix = sequence.request.view, None
        if view and not sequence.cached:
            prefix = self._prefix(sequence, view)
            sequence.position_shift = prefix.position_shift
        tokens, shift = sequence.next_tokens(), sequence.position_shift
        segment = Segment(self._extend(tokens), sequence.start, sequence.cache, prefix.cache if prefix else None)
        positions = self._family.text_positions(segment.start + shift, segment.end + shift)
        self.chunks.append(Chunk(segment, positions, sequence.marks(tokens), sequence.pool, continues=prefix))
        expected = sequence.expected()
        self.predicting_rows += range(len(self.tokens) - len(expected), len(self.tokens))
        self.expected += expected

    def _prefix(self, sequence: Sequence, view: View) -> Prefix:
        request, family = sequence.request, self._family
        tokens = request.prompt[: request.prefix_length]
        for known in (self.new_prefixes.get(view), view.prefix):
            if known and known.tokens == tokens and sequence.pool.taps in (known.pool.taps, ()):
                return known

        if not isinstance(view.content, Encoded):
            view.content = family.encode(view.content)
        positions = family.image_positions(tokens, view.content)
        prefix = Prefix(tokens, KeyValues(len(tokens)), Pool(request.sites), int(positions.max()) + 1 - len(tokens))
        image = [at for at, token in enumerate(tokens) if token == family.image_token]
        marks = [*((at, Role.IMAGE) for at in image), (image[-1], Role.LAST_IMAGE)] if request.sites else []
        segment = Segment(self._extend(tokens), 0, prefix.cache)
        self.chunks.append(Chunk(segment, positions, marks, prefix.pool, image=view.content))
        self.new_prefixes[view] = prefix
        return prefix

    def _extend(self, tokens: list[int]) -> slice:
        self.tokens += tokens
        return slice(len(self.tokens) - len(tokens), len(self.tokens))
