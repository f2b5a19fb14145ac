"""Extra labelling for the consistency paper: paraphrases on changed images, and variants as representatives."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from pydantic import TypeAdapter

from groundglass.data.groups import ImageGroup
from groundglass.engine.request import Scene
from groundglass.engine.sites import Component, Pooling, Site
from groundglass.errors import InputError
from groundglass.labeller import LABELLED_TOKENS, Labeller
from groundglass.probes.features import Features
from groundglass.prompts import Question
from training.captures import Supplement, activations
from training.chat_questions import sample_questions
from training.report.rewriting import Rewriter
from training.shards import Record, Shards

# The paper's four.
REPRESENTATIVES = ("blur", "lighting", "noise", "posterize")
# The paper draws five. These share the representatives' passes through the vision tower.
PARAPHRASED_VARIANTS = (*REPRESENTATIVES, "crop")
PARAPHRASES, QUESTIONS_PER_IMAGE = 3, 4


@dataclass(frozen=True)
class Equivalents:
    question: Question
    paraphrases: list[str]
    # For each variant, to each paraphrase.
    replies: list[str]


class EquivalenceSets(Supplement[Equivalents]):
    """A row's features are those of the question itself on each representative, named like `blur/SITE`."""

    def __init__(self, labeller: Labeller, labels: Shards[Record], layers: list[int], rewriter: Rewriter) -> None:
        recipe = {"kind": "equivalence sets", "layers": layers, "rewriter": rewriter.name}
        super().__init__(labels, recipe, TypeAdapter(list[Equivalents]))
        self._labeller, self._rewriter = labeller, rewriter
        self._sites = [Site(Component.RESIDUAL, layer, Pooling.LAST_PROMPT) for layer in layers]

    def label(self, groups: Iterable[ImageGroup]) -> None:
        wanted = ((group, sample_questions(group, QUESTIONS_PER_IMAGE)) for group in groups)
        self.fill("Paraphrases", wanted, self._label)

    def _label(self, group: ImageGroup, questions: list[Question]) -> list[tuple[Equivalents, Features]]:
        engine, pictures, limit = self._labeller.engine, group.pictures(), LABELLED_TOKENS["short"]
        originals = self._labeller.originals(pictures, self._labeller.show(pictures))
        scenes = {name: Scene([engine.view(each.variant(name)) for each in originals]) for name in PARAPHRASED_VARIANTS}
        planned = []
        for question in questions:
            texts = self._rewriter.reword(group, question, PARAPHRASES)
            try:
                own = [engine.ask(scenes[name], question, limit, self._sites) for name in REPRESENTATIVES]
                others = [
                    engine.ask(scene, replace(question, text=text), limit)
                    for scene in scenes.values()
                    for text in texts
                ]
            except InputError:
                # The rewording no longer fits the context.
                continue
            planned.append((question, texts, own + others))
        made = iter(engine.generate(request for *_, requests in planned for request in requests))
        rows = []
        for question, texts, requests in planned:
            features = {
                key: value for name in REPRESENTATIVES for key, value in activations(next(made), f"{name}/").items()
            }
            replies = [next(made).text for _ in requests[len(REPRESENTATIVES) :]]
            rows.append((Equivalents(question, texts, replies), features))
        return rows
