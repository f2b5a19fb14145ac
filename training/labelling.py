"""The labelling job: one image at a time, and only what no earlier run finished."""

from tqdm import tqdm

from groundglass.engine.engine import Engine
from groundglass.engine.request import Generation
from groundglass.engine.sites import Component, Pooling, Site
from groundglass.errors import InputError
from groundglass.images import Picture, decode_image
from groundglass.images.perturbations import Strengths
from groundglass.labeller import Labeller
from groundglass.labels import Observation
from groundglass.meaning import Judge
from groundglass.probes.features import Features, extract_features
from groundglass.prompts import Question
from training.archive import Archive
from training.datasets import Dataset, ImageGroup
from training.shards import Drawn, Record, Shards


def stored_sites(layers: int) -> list[Site]:
    """Every layer, so that choosing among them later needs no model."""
    poolings = (Pooling.LAST_PROMPT, Pooling.ANSWER_MEAN, Pooling.IMAGE_MEAN)
    return [Site(Component.RESIDUAL, layer, pooling) for layer in range(layers) for pooling in poolings]


def make_labeller(engine: Engine) -> Labeller:
    return Labeller(engine, stored_sites(engine.layers), Strengths(), Judge(engine.settings.judge_model))


def keep_labelled(dataset: Dataset, shards: Shards, archive: Archive | None) -> None:
    """Drop the questions that neither an earlier run nor the archive has labels for."""
    for group in dataset.groups:
        stored = {record.question for record, _ in shards.read(group.digest) if isinstance(record, Observation)}
        group.questions = {
            question: origin
            for question, origin in group.questions.items()
            if question in stored or (archive and archive.get(group.digest, question))
        }
    dataset.groups = [group for group in dataset.groups if group.questions]


def label_dataset(dataset: Dataset, labeller: Labeller, shards: Shards, archive: Archive | None = None) -> None:
    """Rows that turn out to be unusable are added to `dataset.skipped`. The archive is both read and extended."""
    work = []
    for group in dataset.groups:
        records = [record for record, _ in shards.read(group.digest)]
        asked = {record.question for record in records if isinstance(record, Observation)}
        drawn = {record.content_free for record in records if isinstance(record, Drawn)}
        missing = [question for question in group.questions if question not in asked]
        undrawn = [content_free for content_free in (True, False) if content_free not in drawn]
        if missing or undrawn:
            work.append((group, missing, undrawn))
    total = len(dataset.groups)
    with tqdm(work, "Labelling", total=total, initial=total - len(work), unit="image", smoothing=0.05) as progress:
        for group, missing, undrawn in progress:
            if rows := _label_image(group, missing, undrawn, labeller, archive, dataset.skipped):
                shards.write(group.digest, rows)
    if archive:
        for group in dataset.groups:
            for record, _ in shards.read(group.digest):
                if isinstance(record, Observation) and record.question in group.questions:
                    archive.add(group.digest, record)
        archive.save()


def _label_image(
    group: ImageGroup,
    missing: list[Question],
    undrawn: list[bool],
    labeller: Labeller,
    archive: Archive | None,
    skipped: list[str],
) -> list[tuple[Record, Features]]:
    picture = decode_image(group.path)
    view = labeller.engine.view(picture.pixels)
    usable, refused = [], set()
    for question, origin in group.questions.items():
        try:
            labeller.ask(view, question)
        except InputError as error:
            # A free question that stems from a row fails with it.
            if origin not in refused:
                skipped.append(f"{origin}: {error}")
            refused.add(origin)
        else:
            usable.append(question)
    observed = _observe(picture, [question for question in usable if question in missing], labeller, archive)
    rows: list[tuple[Record, Features]] = [(seen, extract_features(seen.question, made)) for seen, made in observed]
    for content_free in undrawn if usable else ():
        kind, generation = labeller.ask_drawn(picture, usable[0], content_free)
        rows.append((Drawn(kind, generation.text), extract_features(usable[0], generation)))
    return rows


def _observe(
    picture: Picture, questions: list[Question], labeller: Labeller, archive: Archive | None
) -> list[tuple[Observation, Generation]]:
    """An archived observation stands only if the model still gives its answer."""
    known = [seen for question in questions if archive and (seen := archive.get(picture.digest, question))]
    served = labeller.serve(picture, [seen.question for seen in known]) if known else []
    found = {
        seen.question: (seen, made) for seen, made in zip(known, served, strict=True) if seen.pieces == made.pieces
    }
    if rest := [question for question in questions if question not in found]:
        found |= zip(rest, labeller.observe(picture, rest), strict=True)
    return [found[question] for question in questions]
