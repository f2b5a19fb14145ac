"""From logits to the next token."""

import random
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from groundglass.conversation import Decoding
from groundglass.engine.request import Choice

# Below this, dividing by the temperature overflows, and sampling is greedy anyway.
_LEAST_TEMPERATURE = 1e-4


def choose(
    logits: Tensor, expected: list[int], decodings: Sequence[tuple[Decoding, int]]
) -> tuple[Iterator[Choice], Iterator[float]]:
    """For each row, the choice and the log-probability of the expected token, in one copy to the host.

    Each row comes with its request's decoding, and with the position of its token in the answer.
    """
    log_probabilities = logits.log_softmax(dim=1)
    # `topk` breaks ties differently from the `argmax` of `generate`.
    tokens = logits.argmax(dim=1)
    for row, (decoding, position) in enumerate(decodings):
        if decoding.temperature:
            tokens[row] = _sample(log_probabilities[row], decoding, position)
    top = log_probabilities.topk(max(2, *(decoding.alternatives for decoding, _ in decodings)))
    chosen = log_probabilities.gather(1, tokens[:, None])[:, 0]
    columns = [
        tokens.float(),
        chosen,
        (chosen - top.values[:, 1]).clamp(min=0),
        -(log_probabilities.exp() * log_probabilities).sum(dim=1),
        log_probabilities[range(len(expected)), expected],
        logits.gather(1, tokens[:, None])[:, 0],
    ]
    rows = torch.cat([torch.stack(columns, dim=1), top.indices.float(), top.values], dim=1).tolist()
    choices = []
    for (token, log_probability, margin, entropy, _, logit, *best), (decoding, _) in zip(rows, decodings, strict=True):
        alternatives = zip(map(int, best[: decoding.alternatives]), best[len(best) // 2 :], strict=False)
        choices.append(Choice(int(token), log_probability, margin, entropy, logit, tuple(alternatives)))
    return iter(choices), (row[4] for row in rows)


def _sample(log_probabilities: Tensor, decoding: Decoding, position: int) -> Tensor:
    """The draw depends on the seed and the position alone, so neither batching nor a retried step changes it."""
    draw = random.Random(None if decoding.seed is None else f"{decoding.seed} {position}").random()
    probabilities = (log_probabilities / max(decoding.temperature, _LEAST_TEMPERATURE)).softmax(dim=0)
    ranked, tokens = probabilities.sort(descending=True)
    cumulative = ranked.cumsum(dim=0)
    last = (cumulative < decoding.top_p * cumulative[-1]).sum()
    return tokens[(cumulative < draw * cumulative[last]).sum()]
