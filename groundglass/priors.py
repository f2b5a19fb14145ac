"""The mirage paper's Prior Harnessing Index: how much of an answer the question's text gives away."""

from groundglass.engine.engine import Engine
from groundglass.engine.request import Work
from groundglass.key_tokens import key_spans
from groundglass.prompts import Question

NULL_QUESTION = "What is the answer?"


def prior_harnessing(engine: Engine, answers: list[tuple[Question, list[int]]]) -> Work[list[float]]:
    """For each question and answer: log p(answer | question) - log p(answer | null question), with no image.

    Only the tokens that decide the answer count, and not a lead-in such as `Answer:`.
    """
    made = yield [
        engine.force(None, asked, tokens)
        for question, tokens in answers
        for asked in (question, Question(NULL_QUESTION, style=question.style, system=question.system))
    ]
    return [
        sum(
            sum(asked.draft_log_probabilities[span]) - sum(null.draft_log_probabilities[span])
            for span in key_spans(question, asked.pieces)
        )
        for (question, _), asked, null in zip(answers, made[::2], made[1::2], strict=True)
    ]
