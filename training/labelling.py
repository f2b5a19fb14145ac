"""The labelling job: one image at a time, and only what no earlier run finished."""

from tqdm import tqdm

from groundglass.engine.engine import Engine
from groundglass.engine.sites import Component, Pooling, Site
from groundglass.errors import InputError
from groundglass.images import decode_image
from groundglass.images.perturbations import Strengths
from groundglass.labeller import Labeller
from groundglass.labels import Observation
from groundglass.probes.features import Features, extract_features
from groundglass.prompts import Question
from training.datasets import Dataset, ImageGroup
from training.shards import ContentFree, Record, Shards

STORED_POOLINGS = (Pooling.LAST_PROMPT, Pooling.ANSWER_MEAN, Pooling.IMAGE_MEAN)


def make_labeller(engine: Engine) -> Labeller:
    """Capture every layer, so that choosing among them later needs no model."""
    sites = [Site(Component.RESIDUAL, layer, pooling) for layer in range(engine.layers) for pooling in STORED_POOLINGS]
    return Labeller(engine, sites, Strengths())


def label_dataset(dataset: Dataset, labeller: Labeller, shards: Shards) -> None:
    """Rows that turn out to be unusable are added to `dataset.skipped`."""
    work = []
    for group in dataset.groups:
        done = {record.question for record, _ in shards.read(group.digest) if isinstance(record, Observation)}
        if missing := [question for question in group.questions if question not in done]:
            work.append((group, missing, not done))
    total = len(dataset.groups)
    with tqdm(work, "Labelling", total=total, initial=total - len(work), unit="image", smoothing=0.05) as progress:
        for group, missing, is_new in progress:
            if rows := _label_image(group, missing, is_new, labeller, dataset.skipped):
                shards.write(group.digest, rows)


def _label_image(
    group: ImageGroup, missing: list[Question], is_new: bool, labeller: Labeller, skipped: list[str]
) -> list[tuple[Record, Features]]:
    picture = decode_image(group.path)
    view = labeller.engine.view(picture.pixels)
    questions = []
    for question in missing:
        try:
            labeller.engine.ask(view, question)
        except InputError as error:
            skipped.append(f"{group.questions[question]}: {error}")
        else:
            questions.append(question)
    if not questions:
        return []
    rows: list[tuple[Record, Features]] = [
        (observation, extract_features(observation.question, generation))
        for observation, generation in labeller.observe(picture, questions)
    ]
    if is_new:
        kind, generation = labeller.ask_content_free(picture, questions[0])
        rows.append((ContentFree(kind, generation.text), extract_features(questions[0], generation)))
    return rows
