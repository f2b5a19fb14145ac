"""One step of the model over a packed batch of sequences."""

from itertools import islice

import torch
from torch import Tensor

from groundglass.engine.batch import Batch
from groundglass.engine.families import Family
from groundglass.engine.hooks import Tap, recording
from groundglass.engine.request import Choice
from groundglass.engine.sequence import Sequence


class Runner:
    def __init__(self, family: Family) -> None:
        self._family = family
        self._model = family.model
        self._decoder = family.model.get_decoder()

    @torch.inference_mode()
    def step(self, sequences: list[Sequence]) -> None:
        """Advance every sequence. If the model raises, none has advanced and the step can be retried."""
        batch = Batch(self._family)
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

    def _forward(self, batch: Batch) -> tuple[Tensor, dict[Tap, Tensor]]:
        family, device = self._family, self._model.device
        tokens = torch.tensor(batch.tokens, device=device)
        embeddings = self._model.get_input_embeddings()(tokens)
        image_rows = torch.zeros_like(tokens, dtype=torch.bool)
        images = []
        for chunk in batch.chunks:
            if chunk.image:
                rows = chunk.segment.rows
                family.merge(tokens[rows], embeddings[rows], chunk.image)
                image_rows[rows] = tokens[rows] == family.image_token
                images.append(chunk.image)

        taps = {tap for chunk in batch.chunks for tap in chunk.pool.taps}
        marks = [(chunk.segment.rows.start, chunk.marks) for chunk in batch.chunks]
        with recording(self._decoder.layers, taps, marks, device) as sums:
            output = self._decoder(
                inputs_embeds=embeddings[None],
                position_ids=torch.cat([chunk.positions for chunk in batch.chunks], dim=-1).to(device),
                use_cache=False,
                segments=[chunk.segment for chunk in batch.chunks],
                **family.decoder_options(image_rows, images),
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
