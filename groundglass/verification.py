"""Spends further passes on one answer, and updates its scores with what they show."""

from collections import Counter
from typing import Literal, NamedTuple

from groundglass.answers import chosen_option
from groundglass.engine.engine import Engine
from groundglass.engine.request import Work
from groundglass.examination import Examination, Served
from groundglass.images.perturbations import PERTURBATIONS, Original
from groundglass.labels import BLIND, Observation, mirage_probability
from groundglass.meaning import Judge
from groundglass.prediction import Verification, is_mirage
from groundglass.priors import prior_harnessing
from groundglass.probes.scores import Reading, mirage_score
from groundglass.probes.verifier import Verifier, wants_blind_pass


class Verified(NamedTuple):
    consistency: float
    mirage: float
    verification: Verification


class Verifying:
    def __init__(self, engine: Engine, judge: Judge, originals: list[Original], served: Served) -> None:
        self._engine, self._served = engine, served
        self._examination = Examination(engine, judge, originals, [served])

    def run(self, mode: Literal["auto", "full"], verifier: Verifier | None, reading: Reading | None) -> Work[Verified]:
        examination = self._examination
        if mode == "auto" and verifier and reading:
            consistency, mirage = reading.consistency, reading.mirage
            if wants_blind_pass(mirage):
                yield from examination.run(BLIND)
            for step in verifier.steps:
                if not verifier.is_unsure(consistency, step):
                    break
                yield from examination.run(step)
                consistency = float(
                    verifier.after(step, reading.consistency, examination.observation(0).measurements())
                )
        else:
            # Without a verifier, nothing says when to stop.
            mode = "full"
            yield from examination.run(BLIND, *PERTURBATIONS)
            consistency = float(examination.observation(0).consistent)

        seen, harnessing = examination.observation(0), None
        if BLIND in examination.ran:
            measured = mirage_probability(seen.agrees(seen.blind_reply), seen.evidence)
            mirage = float(mirage_score(reading.content_free if reading else 0, measured))
            if is_mirage(mirage):
                [harnessing] = yield from prior_harnessing(
                    self._engine, [(seen.question, self._served.generation.tokens)]
                )
        return Verified(consistency, mirage, _describe(mode, examination.ran, seen, harnessing))


def _describe(
    mode: Literal["auto", "full"], ran: list[str], seen: Observation, harnessing: float | None
) -> Verification:
    def shown(reply: str) -> str:
        return chosen_option(reply, seen.question.options) or reply

    answers, replies = seen.answers, [seen.reply, *seen.variant_replies.values()]
    # A tie goes to the first, which is the served answer.
    [(majority, _)] = Counter(answers).most_common(1)
    return Verification(
        mode=mode,
        ran=ran,
        changed={name: shown(reply) for name, reply in seen.variant_replies.items() if not seen.agrees(reply)},
        majority_answer=shown(replies[answers.index(majority)]) if seen.variant_replies else None,
        blind_answer=shown(seen.blind_reply) if BLIND in ran else None,
        evidence=seen.evidence if BLIND in ran else None,
        prior_harnessing=harnessing,
        mechanism_hypothesis=None if harnessing is None else "textual_bias" if harnessing > 0 else "spurious_image",
    )
