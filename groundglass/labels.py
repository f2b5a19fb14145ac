"""The labels that the probes predict. The model makes them itself; none needs a reference answer."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from groundglass.answers import key_tokens, normalise
from groundglass.prompts import Question

MIRAGE_BELOW = math.log(2)
GROUNDED_ABOVE = 1.5


def pairwise_score(answers: Sequence[str]) -> float:
    """The share of pairs of answers that agree."""
    agreeing = sum(count * (count - 1) for count in Counter(answers).values())
    return agreeing / (len(answers) * (len(answers) - 1))


def log_odds(log_probability: float) -> float:
    # In float32, a probability closer to 1 than this is rounding.
    log_probability = min(log_probability, -1e-6)
    return log_probability - math.log(-math.expm1(log_probability))


@dataclass(frozen=True)
class Observation:
    """What the model said to one question about one image, about its variants, and without it.

    Labels are derived from this, so a change in how answers are compared needs no new model runs.
    """

    question: Question
    pieces: list[str]
    log_probabilities: list[float]
    variant_replies: dict[str, str]
    blind_reply: str
    # Of the served answer's tokens, teacher-forced on each variant and without the image.
    variant_log_probabilities: dict[str, list[float]]
    blind_log_probabilities: list[float]

    @property
    def reply(self) -> str:
        return "".join(self.pieces).strip()

    @property
    def pairwise_score(self) -> float:
        replies = (self.reply, *self.variant_replies.values())
        return pairwise_score([normalise(reply, self.question.options) for reply in replies])

    @property
    def consistent(self) -> bool:
        """The strict label: every variant gets the original's answer."""
        return self.pairwise_score == 1

    @property
    def evidence(self) -> float:
        """What the image added to the log-odds of the answer."""
        key = key_tokens(self.pieces, self.question.options)
        return log_odds(sum(self.log_probabilities[key])) - log_odds(sum(self.blind_log_probabilities[key]))

    @property
    def mirage(self) -> bool | None:
        """None where the evidence is too weak to call the answer grounded and too strong to call it a mirage."""
        options = self.question.options
        if normalise(self.blind_reply, options) != normalise(self.reply, options):
            return False
        evidence = self.evidence
        return True if evidence < MIRAGE_BELOW else False if evidence > GROUNDED_ABOVE else None
