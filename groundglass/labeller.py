"""Runs the model on everything that the labels of one image need."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from groundglass.engine.engine import Engine
from groundglass.engine.request import Generation, Request, Scene, View
from groundglass.engine.sites import Site
from groundglass.images import Picture
from groundglass.images.drawn import CONTENT_FREE_KINDS, SPARSE_KINDS, draw
from groundglass.images.perturbations import Strengths, perturb, seeded_rng
from groundglass.labels import Observation
from groundglass.meaning import Judge
from groundglass.prompts import DEFAULT_MAX_TOKENS, Question, Style

# Past a few sentences, nearly every variant says something else, and each token costs 15 times what it does in serving.
LABELLED_TOKENS: dict[Style, int] = DEFAULT_MAX_TOKENS | {"free": 64}


class Labeller:
    def __init__(self, engine: Engine, sites: Sequence[Site], strengths: Strengths, judge: Judge) -> None:
        self.engine = engine
        self.sites = sites
        self.strengths = strengths
        self.judge = judge

    def ask(self, view: View | None, question: Question, draft: Generation | None = None) -> Request:
        """The request that serving would make, or one that checks its answer as a draft."""
        max_tokens = LABELLED_TOKENS[question.style]
        return self.engine.ask(view, question, max_tokens, () if draft else self.sites, draft.tokens if draft else ())

    def _check(self, view: View | None, questions: Sequence[Question], served: list[Generation]) -> Iterator[Request]:
        """Questions under the same system prompt share the work on it and on the image."""
        shown: dict[str, View | Scene | None] = {}
        for question, draft in zip(questions, served, strict=True):
            request = self.ask(view, question, draft)
            yield replace(request, view=shown.setdefault(question.system, request.view))

    def serve(self, picture: Picture, questions: Sequence[Question]) -> list[Generation]:
        """The passes that serving would make."""
        return self._serve(self.engine.view(picture.pixels), questions)

    def _serve(self, view: View, questions: Sequence[Question]) -> list[Generation]:
        return self.engine.generate(self.ask(view, question) for question in questions)

    def observe(self, picture: Picture, questions: Sequence[Question]) -> list[tuple[Observation, Generation]]:
        """For each question, its observation and the pass that serving would make. Each image is encoded once."""
        engine = self.engine
        view = engine.view(picture.pixels)
        served = self._serve(view, questions)

        # Never smaller than the model sees the original, or lost detail would count as inconsistency.
        variants = perturb(picture, replace(self.strengths, max_side=max(self.strengths.max_side, *view.size)))
        # Most variants keep the answer, so one pass over it as a draft is usually all that they cost.
        others = (None, *map(engine.view, variants.values()))
        checks = engine.generate(request for other in others for request in self._check(other, questions, served))
        observed = []
        for index, (question, original) in enumerate(zip(questions, served, strict=True)):
            blind, *changed = checks[index :: len(questions)]
            observation = Observation(
                question,
                original.pieces,
                [choice.log_probability for choice in original.choices],
                {name: generation.text for name, generation in zip(variants, changed, strict=True)},
                blind.text,
                {name: other.draft_log_probabilities for name, other in zip(variants, changed, strict=True)},
                blind.draft_log_probabilities,
                self.judge.paraphrases(question, original.text, (other.text for other in (blind, *changed))),
            )
            observed.append((observation, original))
        return observed

    def ask_drawn(self, picture: Picture, question: Question, content_free: bool) -> tuple[str, Generation]:
        """Ask the question of a content-free or sparse image in the picture's place. Returns its kind as well."""
        rng = seeded_rng(picture, "content_free" if content_free else "sparse", self.strengths.seed)
        kinds = CONTENT_FREE_KINDS if content_free else SPARSE_KINDS
        kind = kinds[rng.integers(len(kinds))]
        return kind, self.serve(Picture(draw(kind, rng)), [question])[0]
