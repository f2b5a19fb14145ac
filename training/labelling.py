"""The labelling job: one image at a time, and only what no earlier run finished."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from tqdm import tqdm

from groundglass.batch.spread import Spread
from groundglass.data.groups import Dataset, ImageGroup
from groundglass.data.image_files import read_files
from groundglass.engine.engine import Engine
from groundglass.errors import InputError
from groundglass.images import Picture, decode_image
from groundglass.images.perturbations import Strengths
from groundglass.labeller import Labeller, Observed
from groundglass.labels import Observation
from groundglass.meaning import Judge
from groundglass.probes.features import Features, extract_features, stored_sites
from groundglass.prompts import Question
from groundglass.settings import Settings
from training.archive import Archive
from training.shards import Drawn, Record, Shards, stored_observations


class Extent(Enum):
    """What to make of the labels that are missing."""

    BOTH = auto()
    MIRAGE = auto()
    NONE = auto()


@dataclass(frozen=True)
class Task:
    group: ImageGroup
    # Each with what the archive has for it.
    missing: dict[Question, Observation | None]
    # Whether each drawn image that is still missing is content-free.
    undrawn: list[bool]
    variants: bool
    files: list[bytes] | InputError = field(default_factory=list)

    def loaded(self) -> Task:
        return replace(self, files=read_files(self.group.paths))


class Shard(NamedTuple):
    key: str
    rows: list[tuple[Record, Features]]
    skipped: list[str]


def make_labeller(engine: Engine) -> Labeller:
    return Labeller(engine, stored_sites(engine.layers), Strengths(), Judge(engine.settings.judge_model))


def keep_labelled(
    dataset: Dataset, shards: Shards[Record], archive: Archive | None = None, variants: bool = False
) -> None:
    """Drop the questions that neither an earlier run nor the archive has labels for, or with `variants` both labels."""
    for group in dataset.groups:
        known = _fullest(group, stored_observations(shards, group.key), archive)
        group.questions = {each: group.questions[each] for each, seen in known.items() if _suffices(seen, variants)}
    dataset.groups = [group for group in dataset.groups if group.questions]


def label_dataset(
    dataset: Dataset,
    labeller: Labeller,
    shards: Shards[Record],
    archive: Archive | None = None,
    spread: Spread | None = None,
    variants: bool = True,
) -> None:
    """Rows that turn out to be unusable are added to `dataset.skipped`. The archive is both read and extended."""
    spread, engine = spread or Spread(), labeller.engine
    groups = [group for group in dataset.groups if spread.takes(group.key)]
    tasks = [task for group in groups if (task := _task(group, shards, archive, variants))]
    made = spread.run(tasks, partial(label_image, labeller), partial(_worker, engine.resolved_settings), engine)
    done = len(groups) - len(tasks)
    for key, rows, skipped in tqdm(made, "Labelling", total=len(groups), initial=done, unit="image", smoothing=0.05):
        dataset.skipped += skipped
        if rows:
            shards.write(key, rows)
    # Jobs that run side by side would overwrite each other's additions.
    if archive and not spread.shard:
        for group in groups:
            for question, seen in stored_observations(shards, group.key).items():
                if question in group.questions:
                    archive.add(group.key, seen)
        archive.save()


def label_image(labeller: Labeller, task: Task) -> Shard:
    group = task.group
    if isinstance(task.files, InputError):
        return Shard(group.key, [], [f"{origin}: {task.files}" for origin in dict.fromkeys(group.questions.values())])
    pictures = list(map(decode_image, task.files))
    scene = labeller.show(pictures)
    usable = []
    refused: dict[object, str] = {}
    for question, origin in group.questions.items():
        try:
            labeller.ask(scene, question)
        except InputError as error:
            # A free question that stems from a row fails with it.
            refused.setdefault(origin, f"{origin}: {error}")
        else:
            usable.append(question)
    missing = {each: task.missing[each] for each in usable if each in task.missing}
    observed = _observe(pictures, missing, labeller, task.variants)
    rows: list[tuple[Record, Features]] = [(seen, extract_features(seen.question, made)) for seen, made in observed]
    for content_free in task.undrawn if usable else ():
        kind, generation = labeller.ask_drawn(group.digest, usable[0], content_free)
        rows.append((Drawn(kind, generation.text), extract_features(usable[0], generation)))
    return Shard(group.key, rows, list(refused.values()))


def _task(group: ImageGroup, shards: Shards[Record], archive: Archive | None, variants: bool) -> Task | None:
    stored = stored_observations(shards, group.key)
    known = {
        each: seen if _suffices(seen, variants) else None for each, seen in _fullest(group, stored, archive).items()
    }
    missing = {each: seen for each, seen in known.items() if not seen or seen is not stored.get(each)}
    undrawn = []
    # Where no variants are run, the two drawn images would be most of the cost.
    if variants or any(_suffices(seen, variants=True) for seen in known.values()):
        drawn = {record.content_free for record, _ in shards.read(group.key) if isinstance(record, Drawn)}
        undrawn = [content_free for content_free in (True, False) if content_free not in drawn]
    return Task(group, missing, undrawn, variants) if missing or undrawn else None


def _fullest(
    group: ImageGroup, stored: dict[Question, Observation], archive: Archive | None
) -> dict[Question, Observation | None]:
    """The stored observation of each question, unless the archive has more."""

    def fullest(question: Question) -> Observation | None:
        found = filter(None, (stored.get(question), archive.get(group.key, question) if archive else None))
        return max(found, key=lambda seen: seen.has_variants, default=None)

    return {question: fullest(question) for question in group.questions}


def _suffices(seen: Observation | None, variants: bool) -> bool:
    return seen is not None and (seen.has_variants or not variants)


def _worker(settings: Settings) -> Callable[[Task], Shard]:
    return partial(label_image, make_labeller(Engine(settings)))


def _observe(
    pictures: list[Picture], questions: dict[Question, Observation | None], labeller: Labeller, variants: bool
) -> Observed:
    """An archived observation stands only if the model still gives its answer."""
    known = [seen for seen in questions.values() if seen]
    served = labeller.serve(pictures, {seen.question: "".join(seen.pieces) for seen in known}) if known else []
    found = {
        seen.question: (seen, made) for seen, made in zip(known, served, strict=True) if seen.pieces == made.pieces
    }
    if rest := [question for question in questions if question not in found]:
        # An outdated answer gets all the labels that it had.
        variants |= any(seen.has_variants for seen in known if seen.question in rest)
        found |= zip(rest, labeller.observe(pictures, rest, variants), strict=True)
    return [found[question] for question in questions]
