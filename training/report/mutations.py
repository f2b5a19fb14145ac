"""Extra labelling for the mirage paper: free replies to a question and its mutations, with the image and without."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from string import ascii_uppercase

from pydantic import TypeAdapter

from groundglass.answers import normalise
from groundglass.data.groups import ImageGroup
from groundglass.engine.engine import Engine
from groundglass.engine.sites import Component, Pooling, Site
from groundglass.errors import InputError
from groundglass.labeller import LABELLED_TOKENS, Labeller
from groundglass.labels import Observation
from groundglass.priors import prior_harnessing
from groundglass.probes.features import Features
from groundglass.prompts import Question
from training.captures import Supplement, activations
from training.chat_questions import sample_questions
from training.report.rewriting import Rewriter
from training.shards import Record, Shards

MUTATIONS, QUESTIONS_PER_IMAGE = 4, 2
# Small models otherwise reply in a word, and the paper drops replies under ten tokens.
INSTRUCTION = "Explain your reasoning in detail."
POOLINGS = (Pooling.ANSWER_MEAN, Pooling.VISION_TAIL, Pooling.VISION_TEXT_MEAN)
DIFFERENCE = "difference/"
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|\n")


@dataclass(frozen=True)
class Mutation:
    # The dataset's own. `seen.question` is what the model was asked.
    question: Question
    seen: Observation
    image_reliant: bool
    # Of the dataset's answer to the dataset's question, if it has one.
    prior_harnessing: float | None


class Mutations(Supplement[Mutation]):
    def __init__(
        self, labeller: Labeller, labels: Shards[Record], layers: list[int], rewriter: Rewriter, max_tokens: int
    ) -> None:
        recipe = {"kind": "mutations", "layers": layers, "rewriter": rewriter.name, "instruction": INSTRUCTION}
        super().__init__(labels, recipe | {"max_tokens": max_tokens}, TypeAdapter(list[Mutation]))
        self._labeller, self._rewriter, self._max_tokens = labeller, rewriter, max_tokens
        # As in the paper, only the residual stream is pooled in all three ways.
        self._sites = [
            Site(component, layer, pooling)
            for component in Component
            for pooling in (POOLINGS if component is Component.RESIDUAL else POOLINGS[:1])
            for layer in layers
        ]

    def label(self, groups: Iterable[ImageGroup]) -> None:
        wanted = ((group, sample_questions(group, QUESTIONS_PER_IMAGE)) for group in groups)
        self.fill("Mutations", wanted, self._label)

    def _label(self, group: ImageGroup, questions: list[Question]) -> list[tuple[Mutation, Features]]:
        engine, scene, limit = self._labeller.engine, self._labeller.show(group.pictures()), self._max_tokens
        asked, requests = [], []
        for base in questions:
            for text in (base.text, *self._rewriter.reword(group, base, MUTATIONS)):
                question = Question(f"{text}\n{INSTRUCTION}", base.options, "free")
                try:
                    requests += [engine.ask(scene, question, limit, self._sites), engine.ask(None, question, limit)]
                except InputError:
                    # It no longer fits the context.
                    continue
                asked.append((base, question))
        made = engine.generate(requests)
        # Over the served answer: pooled over the blind reply, whose words define the label, the label would leak.
        forced = engine.generate(
            engine.force(None, question, served.tokens, self._sites)
            for (_, question), served in zip(asked, made[::2], strict=True)
        )
        bases = dict.fromkeys(base for base, _ in asked)
        reliant = {base: self._rewriter.is_image_reliant(group, base) for base in bases}
        known = [(base, reference_tokens(engine, base, answer)) for base in bases if (answer := _answer(group, base))]
        indices = dict(zip((base for base, _ in known), engine.run(prior_harnessing(engine, known)), strict=True))
        rows = []
        for (base, question), served, blind, unseen in zip(asked, made[::2], made[1::2], forced, strict=True):
            seen = Observation(
                question,
                served.pieces,
                [choice.log_probability for choice in served.choices],
                variant_replies={},
                blind_reply=blind.text,
                variant_log_probabilities={},
                blind_log_probabilities=unseen.draft_log_probabilities,
                paraphrases=[blind.text] * self._same_answer(question, served.text, blind.text),
            )
            seeing, without = activations(served), activations(unseen)
            features = seeing | {DIFFERENCE + name: seeing[name] - without[name] for name in seeing}
            rows.append((Mutation(base, seen, reliant[base], indices.get(base)), features))
        return rows

    def _same_answer(self, question: Question, first: str, second: str) -> bool:
        """By the first sentences, since the explanations that follow differ even where the answers do not."""
        first, second = (_SENTENCE_END.split(text, maxsplit=1)[0] for text in (first, second))
        alike = normalise(first, question.options) == normalise(second, question.options)
        return alike or bool(self._labeller.judge.paraphrases(question, first, [second]))


def reference_tokens(engine: Engine, question: Question, answer: str) -> list[int]:
    """A reference answer as a reply would begin. Written otherwise, its first token would be a rare one."""
    if answer in question.options:
        answer = f"Answer: {ascii_uppercase[question.options.index(answer)]}"
    space = "" if engine.template.show("", with_image=False)[-1].isspace() else " "
    return engine.template.tokens(space + answer[:1].upper() + answer[1:])[: LABELLED_TOKENS["short"]]


def _answer(group: ImageGroup, question: Question) -> str | None:
    origin = group.questions[question]
    return origin.reference(question) if question.options else origin.answer
