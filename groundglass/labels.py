"""The labels that the probes predict. The model makes them itself; none needs a reference answer."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from groundglass.answers import normalise
from groundglass.key_tokens import key_spans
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

    Labels are derived from this, so a change in their rules needs no new runs of the model.
    """

    question: Question
    pieces: list[str]
    log_probabilities: list[float]
    variant_replies: dict[str, str]
    blind_reply: str
    # Of the served answer's tokens, teacher-forced on each variant and without the image.
    variant_log_probabilities: dict[str, list[float]]
    blind_log_probabilities: list[float]
    # The other replies that say what the served one does, in other words.
    paraphrases: list[str] = field(default_factory=list)

    @property
    def reply(self) -> str:
        return "".join(self.pieces).strip()

    @property
    def pairwise_score(self) -> float:
        return pairwise_score([self._answer(reply) for reply in (self.reply, *self.variant_replies.values())])

    @property
    def consistent(self) -> bool:
        """The strict label: every variant gets the original's answer."""
        return self.pairwise_score == 1

    @property
    def evidence(self) -> float:
        """What the image added to the log-odds of the answer; in prose, per word that tells something."""
        seeing, blind = self.answer_log_odds(self.log_probabilities, self.blind_log_probabilities)
        return (seeing - blind) / len(key_spans(self.question, self.pieces))

    @property
    def mirage(self) -> bool | None:
        """None where the evidence is too weak to call the answer grounded and too strong to call it a mirage."""
        if self._answer(self.blind_reply) != self._answer(self.reply):
            return False
        evidence = self.evidence
        return True if evidence < MIRAGE_BELOW else False if evidence > GROUNDED_ABOVE else None

    def answer_log_odds(self, *passes: list[float]) -> list[float]:
        """The log-odds of the served answer's key tokens, from each pass's log-probabilities."""
        spans = key_spans(self.question, self.pieces)
        return [log_odds(sum(sum(of_tokens[span]) for span in spans)) for of_tokens in passes]

    def _answer(self, reply: str) -> str:
        return normalise(self.reply if reply in self.paraphrases else reply, self.question.options)
