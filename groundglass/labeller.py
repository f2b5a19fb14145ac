"""Runs the model on everything that the labels of one image need, or of several that are shown together."""

from collections.abc import Sequence
from dataclasses import replace

from groundglass.engine.engine import Engine
from groundglass.engine.request import FILLER, Generation, Request, Scene, Work
from groundglass.engine.sites import Site
from groundglass.examination import Examination, Served
from groundglass.images import Picture
from groundglass.images.drawn import CONTENT_FREE_KINDS, SPARSE_KINDS, draw
from groundglass.images.perturbations import PERTURBATIONS, Original, Strengths, seeded_rng
from groundglass.labels import BLIND, EMBEDDINGS, Observation
from groundglass.meaning import Judge
from groundglass.prompts import DEFAULT_MAX_TOKENS, Question, Style

# Past a few sentences, nearly every variant says something else, and each token costs 15 times what it does in serving.
LABELLED_TOKENS: dict[Style, int] = DEFAULT_MAX_TOKENS | {"free": 64}

Observed = list[tuple[Observation, Generation]]


class Labeller:
    def __init__(self, engine: Engine, sites: Sequence[Site], strengths: Strengths, judge: Judge) -> None:
        self.engine = engine
        self.sites = sites
        self.strengths = strengths
        self.judge = judge

    def show(self, pictures: Sequence[Picture]) -> Scene:
        return Scene([self.engine.view(picture.pixels) for picture in pictures])

    def originals(self, pictures: Sequence[Picture], scene: Scene) -> list[Original]:
        return [Original.of(each, self.strengths, view.size) for each, view in zip(pictures, scene.views, strict=True)]

    def ask(self, scene: Scene | None, question: Question) -> Request:
        """The request that serving would make."""
        return self.engine.ask(scene, question, LABELLED_TOKENS[question.style], self.sites)

    def serve(self, pictures: Sequence[Picture], likely_replies: dict[Question, str]) -> list[Generation]:
        """The answers are the model's own. One that is the likely reply takes one pass, however long it is."""
        scene, tokens = self.show(pictures), self.engine.template.tokens
        return self.engine.generate(
            replace(self.ask(scene, question), draft=[*tokens(reply), FILLER])
            for question, reply in likely_replies.items()
        )

    def observe(self, pictures: Sequence[Picture], questions: Sequence[Question], variants: bool = True) -> Observed:
        return self.engine.run(self.observing(pictures, questions, variants))

    def observing(
        self, pictures: Sequence[Picture], questions: Sequence[Question], variants: bool = True
    ) -> Work[Observed]:
        """For each question, its observation and the pass that serving would make. Each image is encoded once."""
        scene = self.show(pictures)
        requests = [self.ask(scene, question) for question in questions]
        generations = yield requests
        served = list(map(Served, questions, requests, generations, strict=True))
        examination = Examination(self.engine, self.judge, self.originals(pictures, scene), served)
        yield from examination.run(BLIND, *((EMBEDDINGS, *PERTURBATIONS) if variants else ()))
        return [(examination.observation(index), generation) for index, generation in enumerate(generations)]

    def ask_drawn(self, digest: str, question: Question, content_free: bool) -> tuple[str, Generation]:
        """Ask the question of a content-free or sparse image that the digest seeds. Returns its kind as well."""
        rng = seeded_rng(digest, "content_free" if content_free else "sparse", self.strengths.seed)
        kinds = CONTENT_FREE_KINDS if content_free else SPARSE_KINDS
        kind = kinds[rng.integers(len(kinds))]
        [generation] = self.engine.generate([self.ask(self.show([Picture(draw(kind, rng))]), question)])
        return kind, generation
