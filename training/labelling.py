"""The labelling job: one image at a time, and only what no earlier run finished."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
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
from training.shards import Drawn, Record, Shards


@dataclass(frozen=True)
class Task:
    group: ImageGroup
    # Each with what the archive has for it.
    missing: dict[Question, Observation | None]
    # Whether each drawn image that is still missing is content-free.
    undrawn: list[bool]
    files: list[bytes] | InputError = field(default_factory=list)

    def loaded(self) -> "Task":
        return replace(self, files=read_files(self.group.paths))


class Shard(NamedTuple):
    key: str
    rows: list[tuple[Record, Features]]
    skipped: list[str]


def make_labeller(engine: Engine) -> Labeller:
    return Labeller(engine, stored_sites(engine.layers), Strengths(), Judge(engine.settings.judge_model))


def keep_labelled(dataset: Dataset, shards: Shards[Record], archive: Archive | None) -> None:
    """Drop the questions that neither an earlier run nor the archive has labels for."""
    for group in dataset.groups:
        stored = {record.question for record, _ in shards.read(group.key) if isinstance(record, Observation)}
        group.questions = {
            question: origin
            for question, origin in group.questions.items()
            if question in stored or (archive and archive.get(group.key, question))
        }
    dataset.groups = [group for group in dataset.groups if group.questions]


def label_dataset(
    dataset: Dataset,
    labeller: Labeller,
    shards: Shards[Record],
    archive: Archive | None = None,
    spread: Spread | None = None,
) -> None:
    """Rows that turn out to be unusable are added to `dataset.skipped`. The archive is both read and extended."""
    spread, engine = spread or Spread(), labeller.engine
    groups = [group for group in dataset.groups if spread.takes(group.key)]
    tasks = [task for group in groups if (task := _task(group, shards, archive))]
    made = spread.run(tasks, partial(label_image, labeller), partial(_worker, engine.resolved_settings), engine)
    done = len(groups) - len(tasks)
    for key, rows, skipped in tqdm(made, "Labelling", total=len(groups), initial=done, unit="image", smoothing=0.05):
        dataset.skipped += skipped
        if rows:
            shards.write(key, rows)
    # Jobs that run side by side would overwrite each other's additions.
    if archive and not spread.shard:
        for group in groups:
            for record, _ in shards.read(group.key):
                if isinstance(record, Observation) and record.question in group.questions:
                    archive.add(group.key, record)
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
    observed = _observe(pictures, {each: task.missing[each] for each in usable if each in task.missing}, labeller)
    rows: list[tuple[Record, Features]] = [(seen, extract_features(seen.question, made)) for seen, made in observed]
    for content_free in task.undrawn if usable else ():
        kind, generation = labeller.ask_drawn(group.digest, usable[0], content_free)
        rows.append((Drawn(kind, generation.text), extract_features(usable[0], generation)))
    return Shard(group.key, rows, list(refused.values()))


def _task(group: ImageGroup, shards: Shards[Record], archive: Archive | None) -> Task | None:
    records = [record for record, _ in shards.read(group.key)]
    asked = {record.question for record in records if isinstance(record, Observation)}
    drawn = {record.content_free for record in records if isinstance(record, Drawn)}
    missing = {each: archive.get(group.key, each) if archive else None for each in group.questions if each not in asked}
    undrawn = [content_free for content_free in (True, False) if content_free not in drawn]
    return Task(group, missing, undrawn) if missing or undrawn else None


def _worker(settings: Settings) -> Callable[[Task], Shard]:
    return partial(label_image, make_labeller(Engine(settings)))


def _observe(pictures: list[Picture], questions: dict[Question, Observation | None], labeller: Labeller) -> Observed:
    """An archived observation stands only if the model still gives its answer."""
    known = [seen for seen in questions.values() if seen]
    served = labeller.serve(pictures, [seen.question for seen in known]) if known else []
    found = {
        seen.question: (seen, made) for seen, made in zip(known, served, strict=True) if seen.pieces == made.pieces
    }
    if rest := [question for question in questions if question not in found]:
        found |= zip(rest, labeller.observe(pictures, rest), strict=True)
    return [found[question] for question in questions]
