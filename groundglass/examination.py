"""Further passes on answers that the model has given: without the image, and with it changed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from groundglass.engine.engine import Engine
from groundglass.engine.families import Encoded
from groundglass.engine.request import Generation, Request, Scene, View, Work
from groundglass.images.perturbations import PERTURBATIONS, Original
from groundglass.labels import BLIND, EMBEDDINGS, Observation
from groundglass.meaning import Judge
from groundglass.prompts import Question

# In standard deviations of each dimension over the image's tokens.
EMBEDDING_NOISE = 0.5


class Served(NamedTuple):
    question: Question
    request: Request
    generation: Generation


class Examination:
    """Of answers about the same images. Labelling and audits make every pass, and verifying some."""

    def __init__(self, engine: Engine, judge: Judge, originals: Sequence[Original], served: Sequence[Served]) -> None:
        self._engine, self._judge, self._originals, self._served = engine, judge, originals, served
        self._passes: dict[str, list[Generation]] = {}
        self._paraphrases: list[list[str]] = [[] for _ in served]

    @property
    def ran(self) -> list[str]:
        return list(self._passes)

    def run(self, *steps: str) -> Work[None]:
        """Each step is `BLIND`, `EMBEDDINGS` or a variant's name."""
        made = yield [request for step in steps for request in self._requests(step)]
        count = len(self._served)
        self._passes |= {step: made[index * count : (index + 1) * count] for index, step in enumerate(steps)}
        for index, (question, _, original) in enumerate(self._served):
            replies = (self._passes[step][index].text for step in steps if step != EMBEDDINGS)
            self._paraphrases[index] += self._judge.paraphrases(question, original.text, replies)

    def observation(self, index: int) -> Observation:
        question, _, original = self._served[index]
        passes = {step: made[index] for step, made in self._passes.items()}
        variants = {name: made for name, made in passes.items() if name in PERTURBATIONS}
        blind, noisy = passes.get(BLIND), passes.get(EMBEDDINGS)
        return Observation(
            question,
            original.pieces,
            [choice.log_probability for choice in original.choices],
            {name: made.text for name, made in variants.items()},
            blind.text if blind else "",
            {name: made.draft_log_probabilities for name, made in variants.items()},
            blind.draft_log_probabilities if blind else [],
            self._paraphrases[index],
            noisy.draft_log_probabilities if noisy else [],
        )

    def _requests(self, step: str) -> Iterator[Request]:
        scene = self._scene(step)
        # Questions under the same system prompt share the work on it and on the image.
        shown: dict[str, View | Scene | None] = {}
        for question, asked, original in self._served:
            if step == EMBEDDINGS:
                request = self._engine.force(scene, question, original.tokens)
            else:
                # Most changes keep the answer, so one pass over it as a draft is usually all that they cost.
                request = self._engine.ask(scene, question, asked.max_tokens, draft=original.tokens)
            yield replace(request, view=shown.setdefault(question.system, request.view))

    def _scene(self, step: str) -> Scene | None:
        if step == BLIND or not (seen := self._served[0].request.view):
            return None
        if step == EMBEDDINGS:
            return Scene(list(map(_with_noise, seen.views)))
        return Scene([self._engine.view(original.variant(step)) for original in self._originals])


@torch.inference_mode()
def _with_noise(view: View) -> View:
    """A changed image that costs no pass through the vision tower."""
    assert isinstance(view.content, Encoded)
    embeddings = view.content.embeddings
    draws = torch.randn(embeddings.shape, generator=torch.Generator().manual_seed(0)).to(embeddings)
    noisy = embeddings + EMBEDDING_NOISE * embeddings.std(dim=0, correction=0) * draws
    return replace(view, content=replace(view.content, embeddings=noisy), prefix=None)
