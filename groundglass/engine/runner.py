"""One step of the model over a packed batch of sequences."""

from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from groundglass.engine.attention import KeyValues, Segment
from groundglass.engine.families import Family
from groundglass.engine.hooks import Marks, Pool, Role, Tap, recording
from groundglass.engine.request import Choice, Prefix, View
from groundglass.engine.sequence import Sequence


@dataclass
class _Chunk:
    """Consecutive tokens of one sequence, or of a prefix that sequences share."""

    tokens: list[int]
    segment: Segment
    marks: Marks
    pool: Pool
    # The prefix that this chunk continues, and the view whose prefix it is.
    continues: Prefix | None = None
    shows: View | None = None


class _Batch:
    def __init__(self, image_token: int) -> None:
        self.image_token = image_token
        self.tokens: list[int] = []
        self.chunks: list[_Chunk] = []
        self.new_prefixes: dict[View, Prefix] = {}
        self.predicting_rows: list[int] = []
        self.expected: list[int] = []

    def add(self, sequence: Sequence) -> None:
        view = sequence.request.view
        prefix = self._prefix(sequence, view) if view and not sequence.cached else None
        tokens = sequence.next_tokens()
        segment = Segment(self._extend(tokens), sequence.position, sequence.cache, prefix.cache if prefix else None)
        self.chunks.append(_Chunk(tokens, segment, sequence.marks(tokens), sequence.pool, continues=prefix))
        expected = sequence.expected()
        self.predicting_rows += range(len(self.tokens) - len(expected), len(self.tokens))
        self.expected += expected

    def _prefix(self, sequence: Sequence, view: View) -> Prefix:
        tokens, sites = sequence.request.prompt[: sequence.prefix_length], sequence.request.sites
        for known in (self.new_prefixes.get(view), view.prefix):
            if known and known.tokens == tokens and known.pool.taps == sequence.pool.taps:
                return known
        prefix = self.new_prefixes[view] = Prefix(tokens, KeyValues(len(tokens)), Pool(sites))
        marks = [(at, Role.IMAGE) for at, token in enumerate(tokens) if token == self.image_token]
        marks.append((len(tokens) - 1, Role.LAST_IMAGE))
        segment = Segment(self._extend(tokens), 0, prefix.cache)
        self.chunks.append(_Chunk(tokens, segment, marks if sites else [], prefix.pool, shows=view))
        return prefix

    def _extend(self, tokens: list[int]) -> slice:
        self.tokens += tokens
        return slice(len(self.tokens) - len(tokens), len(self.tokens))


class Runner:
    def __init__(self, family: Family) -> None:
        self._family = family
        self._model = family.model
        self._decoder = family.model.get_decoder()

    @torch.inference_mode()
    def step(self, sequences: list[Sequence]) -> None:
        """Advance every sequence. If the model raises, none has advanced and the step can be retried."""
        batch = _Batch(self._model.config.image_token_id)
        for sequence in sequences:
            batch.add(sequence)
        hidden, sums = self._forward(batch)
        predictions = iter(self._predict(hidden[batch.predicting_rows], batch.expected))

        for view, prefix in batch.new_prefixes.items():
            view.prefix = prefix
        for index, chunk in enumerate(batch.chunks):
            if chunk.continues:
                chunk.pool.start_from(chunk.continues.pool)
            if chunk.marks:
                chunk.pool.add([sums[tap][index] for tap in chunk.pool.taps], chunk.marks)
        for sequence in sequences:
            own = list(islice(predictions, len(sequence.expected())))
            sequence.advance([choice for choice, _ in own], [expected for _, expected in own])

    def _forward(self, batch: _Batch) -> tuple[Tensor, dict[Tap, Tensor]]:
        device = self._model.device
        tokens = torch.tensor(batch.tokens, device=device)
        embeddings = self._model.get_input_embeddings()(tokens)
        for chunk in batch.chunks:
            if view := chunk.shows:
                if isinstance(view.content, dict):
                    view.content = self._family.embed(view.content)
                rows = chunk.segment.rows
                embeddings[rows][tokens[rows] == batch.image_token] = view.content

        segments = [chunk.segment for chunk in batch.chunks]
        positions = [position for segment in segments for position in range(segment.start, segment.end)]
        taps = {tap for chunk in batch.chunks for tap in chunk.pool.taps}
        marks = [(chunk.segment.rows.start, chunk.marks) for chunk in batch.chunks]
        with recording(self._decoder.layers, taps, marks, device) as sums:
            output = self._decoder(
                inputs_embeds=embeddings[None],
                position_ids=torch.tensor([positions], device=device),
                use_cache=False,
                segments=segments,
            )
        return output.last_hidden_state[0], sums

    def _predict(self, hidden: Tensor, expected: list[int]) -> list[tuple[Choice, float]]:
        """For each row, the greedy choice and the log-probability of the expected token."""
        logits = self._model.get_output_embeddings()(hidden).float()
        log_probabilities = logits.log_softmax(dim=1)
        top = log_probabilities.topk(2).values
        columns = [
            # `topk` breaks ties differently from the `argmax` of `generate`.
            logits.argmax(dim=1).float(),
            top[:, 0],
            top[:, 0] - top[:, 1],
            torch.special.entr(log_probabilities.exp()).sum(dim=1),
            log_probabilities[range(len(expected)), expected],
        ]
        return [
            (Choice(int(token), log_probability, margin, entropy), of_expected)
            for token, log_probability, margin, entropy, of_expected in torch.stack(columns, dim=1).tolist()
        ]
