"""The labels that the probes predict. The model makes them itself; none needs a reference answer."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from groundglass.answers import normalise
from groundglass.key_tokens import key_spans
from groundglass.prompts import Question

MIRAGE_BELOW = math.log(2)
GROUNDED_ABOVE = 1.5
# The passes beside those on the variants.
BLIND, EMBEDDINGS = "blind", "embeddings"


def pairwise_score(answers: Sequence[str]) -> float:
    """The share of pairs of answers that agree."""
    agreeing = sum(count * (count - 1) for count in Counter(answers).values())
    return agreeing / (len(answers) * (len(answers) - 1))


def mirage_probability(
    same_answer: float | NDArray[np.float64], evidence: float | NDArray[np.float64]
) -> NDArray[np.float64]:
    """The label where it is decided, and a straight line across the evidence that leaves it undecided."""
    return np.asarray(np.multiply(same_answer, np.interp(evidence, (MIRAGE_BELOW, GROUNDED_ABOVE), (1, 0))))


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
    # Teacher-forced on the image's embeddings with noise added.
    embedding_log_probabilities: list[float] = field(default_factory=list)

    @property
    def reply(self) -> str:
        return "".join(self.pieces).strip()

    @property
    def has_variants(self) -> bool:
        """Without them, it has the mirage label alone."""
        return bool(self.variant_replies)

    @property
    def pairwise_score(self) -> float:
        return pairwise_score(self.answers)

    @property
    def answers(self) -> list[str]:
        """The original's and then each variant's, in the form in which they are compared."""
        return [self._answer(reply) for reply in (self.reply, *self.variant_replies.values())]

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
        if not self.agrees(self.blind_reply):
            return False
        evidence = self.evidence
        return True if evidence < MIRAGE_BELOW else False if evidence > GROUNDED_ABOVE else None

    def agrees(self, reply: str) -> bool:
        return self._answer(reply) == self._answer(self.reply)

    def measurements(self) -> dict[str, float]:
        """Of the passes that were made: the answer's log-odds, and whether it stayed. Audits store these names."""
        passes = {BLIND: self.blind_log_probabilities, EMBEDDINGS: self.embedding_log_probabilities}
        made = {name: own for name, own in (passes | self.variant_log_probabilities).items() if own}
        replies = {BLIND: self.blind_reply} | self.variant_replies
        own, *others = self.answer_log_odds(self.log_probabilities, *made.values())
        odds = {f"log_odds.{name}": value for name, value in zip(made, others, strict=True)}
        same = {f"same.{name}": float(self.agrees(reply)) for name, reply in replies.items() if name in made}
        return {"log_odds": own} | odds | same

    def labels(self) -> dict[str, float]:
        """Both labels, where they are decided, and the measurements behind them."""
        own = {"evidence": self.evidence} | ({} if (mirage := self.mirage) is None else {"mirage": float(mirage)})
        return self.measurements() | own | ({"consistency": float(self.consistent)} if self.has_variants else {})

    def answer_log_odds(self, *passes: list[float]) -> list[float]:
        """The log-odds of the served answer's key tokens, from each pass's log-probabilities."""
        spans = key_spans(self.question, self.pieces)
        return [log_odds(sum(sum(of_tokens[span]) for span in spans)) for of_tokens in passes]

    def _answer(self, reply: str) -> str:
        return normalise(self.reply if reply in self.paraphrases else reply, self.question.options)
