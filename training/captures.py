"""Further features of labelled answers: any site, and the first token's statistics. Each costs one pass."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from pydantic import TypeAdapter
from tqdm import tqdm

from groundglass.data.groups import ImageGroup
from groundglass.engine.request import Choice, Generation
from groundglass.engine.sites import Component, Pooling, Site
from groundglass.labeller import LABELLED_TOKENS, Labeller
from groundglass.probes.features import Features
from groundglass.prompts import Question
from training.shards import Record, Shards, stored_observations

# The consistency paper's five output baselines.
BASELINES = ("logit", "probability", "logit margin", "probability margin", "entropy")


class About(Protocol):
    @property
    def question(self) -> Question: ...


@dataclass(frozen=True)
class Captured:
    question: Question
    reply: str


class Supplement[R: About]:
    """Shards inside the labels' folder, for what only some commands need."""

    def __init__(self, labels: Shards[Record], recipe: dict[str, Any], records: TypeAdapter[list[R]]) -> None:
        self._shards = Shards(labels.folder, recipe, records)

    def fill(
        self,
        title: str,
        wanted: Iterable[tuple[ImageGroup, Sequence[Question]]],
        make: Callable[[ImageGroup, list[Question]], list[tuple[R, Features]]],
    ) -> None:
        """Only what no earlier run finished."""
        work = []
        for group, questions in wanted:
            done = {record.question for record, _ in self._shards.read(group.key)}
            work += [(group, missing)] if (missing := [each for each in questions if each not in done]) else []
        for group, missing in tqdm(work, title, unit="image") if work else ():
            if rows := make(group, missing):
                self._shards.write(group.key, rows)

    def read(self, group: ImageGroup) -> list[tuple[R, Features]]:
        # Each once, even if two runs both stored it.
        rows = {repr(row[0]): row for row in self._shards.read(group.key, None) if row[0].question in group.questions}
        return list(rows.values())


class Captures(Supplement[Captured]):
    def __init__(self, labeller: Labeller, labels: Shards[Record], sites: Sequence[Site]) -> None:
        super().__init__(labels, {"kind": "captures", "sites": list(map(str, sites))}, TypeAdapter(list[Captured]))
        self._labeller, self._labels, self._sites = labeller, labels, sites

    def capture_labelled(self, groups: Iterable[ImageGroup], chat: bool = True) -> None:
        def wanted(group: ImageGroup) -> list[Question]:
            labelled = stored_observations(self._labels, group.key)
            return [each for each in group.questions if each in labelled and (chat or not each.from_chat)]

        self.fill("Capturing", ((group, wanted(group)) for group in groups), self._capture)

    def _capture(self, group: ImageGroup, questions: list[Question]) -> list[tuple[Captured, Features]]:
        engine, scene = self._labeller.engine, self._labeller.show(group.pictures())
        made = engine.generate(engine.ask(scene, each, LABELLED_TOKENS[each.style], self._sites) for each in questions)
        return [
            (Captured(question, generation.text), activations(generation) | baselines(generation.choices[0]))
            for question, generation in zip(questions, made, strict=True)
        ]


def activations(generation: Generation, prefix: str = "") -> Features:
    return {f"{prefix}{site}": vector for site, vector in generation.activations.items()}


def baselines(first: Choice) -> Features:
    probability = math.exp(first.log_probability)
    values = (first.logit, probability, first.margin, -probability * math.expm1(-first.margin), first.entropy)
    return dict(zip(BASELINES, np.array(values, np.float32)[:, None], strict=True))


def ablation_sites(layers: Sequence[int]) -> list[Site]:
    """What the consistency paper compares with the residual stream at the last prompt token."""
    kinds = [(component, Pooling.LAST_PROMPT) for component in (Component.MLP, Component.ATTENTION)]
    kinds += [(Component.RESIDUAL, pooling) for pooling in (Pooling.LAST_IMAGE, Pooling.LAST_ANSWER)]
    return [Site(component, layer, pooling) for component, pooling in kinds for layer in layers]
