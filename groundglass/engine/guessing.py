"""Guesses how an answer goes on from how it went before. A step checks the guess, so no answer changes."""

from collections.abc import Sequence

# With its known token, a step then has six rows, which the CPU's kernel multiplies in one reading of the weights.
MOST_GUESSED = 5


def repetition(tokens: Sequence[int]) -> list[int]:
    """What followed the last tokens when they last came. The more of them match, the further it is trusted."""
    text = "".join(map(chr, tokens))
    for matched in range(MOST_GUESSED + 1, 1, -1):
        if (at := text.rfind(text[-matched:], 0, -1)) >= 0:
            return list(tokens[at + matched :][: matched - 1])
    return []
