"""A build: label, fit, measure, publish, and decide whether the new bundle serves."""

import hashlib
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from groundglass.engine.engine import Engine
from groundglass.errors import DataError
from groundglass.probes.bundle import Bundle, Provenance, Source
from groundglass.probes.features import Features
from groundglass.probes.store import Store
from groundglass.probes.target import Target
from groundglass.settings import Settings
from training.archive import Archive
from training.chat_questions import add_chat_questions
from training.datasets import Dataset
from training.evaluation import cross_validate, summarise
from training.fitting import candidate_features, fit_probes
from training.labelling import keep_labelled, label_dataset, make_labeller
from training.promotion import Verdict, compare
from training.shards import Shards
from training.table import Table, is_held_out, load_table

MIN_TRAINING_IMAGES = 10
TEST_VECTORS = 3


@dataclass(frozen=True)
class Outcome:
    bundle: Bundle
    verdict: Verdict


def build(
    dataset: Dataset,
    settings: Settings,
    promote: bool = False,
    labels: Path | None = None,
    labelled_only: bool = False,
    credits: str = "",
) -> Outcome:
    _require_images({group.digest for group in dataset.groups})
    engine = Engine(settings)
    target, store = Target.of(engine), Store(settings.store_dir)
    # Before the long part, so that a damaged store is reported at once.
    rival = store.load_serving(target) if target.key in store.serving_versions() and not promote else None

    labeller = make_labeller(engine)
    shards = Shards(settings.data_dir / "labels", labeller)
    archive = Archive(labels, shards.recipe) if labels else None
    for group in dataset.groups:
        add_chat_questions(group)
    if labelled_only:
        keep_labelled(dataset, shards, archive)
    label_dataset(dataset, labeller, shards, archive)

    names = candidate_features(engine.layers)
    table = load_table(dataset, shards, sorted({*names, *(rival.probes.feature_names if rival else ())}))
    _require_images(set(table.images))
    # The matrices are small: more threads only wait for each other, and took five times as long.
    with threadpool_limits(limits=1):
        probes, validated = cross_validate(table, lambda training: fit_probes(training, names))
    provenance = Provenance(
        precision=engine.precision,
        backend=engine.backend,
        judge=labeller.judge.name,
        perturbations=asdict(labeller.strengths),
        data=_sources(dataset, table),
        credits=credits,
    )
    training, held_out = table.split()
    bundle = Bundle.create(
        probes, _test_inputs(training, probes.feature_names), target, provenance, summarise(validated)
    )
    store.publish(bundle)

    if promote:
        verdict = Verdict(True, "--promote was given")
    elif rival is None:
        verdict = Verdict(True, "no other bundle serves this model")
    elif rival.manifest.version == bundle.manifest.version:
        verdict = Verdict(True, "it is the bundle that served already")
    else:
        verdict = compare(probes, rival.probes, held_out)
    if verdict.promote:
        store.promote(bundle.manifest.version)
    return Outcome(bundle, verdict)


def _require_images(digests: set[str]) -> None:
    held_out = sum(map(is_held_out, digests))
    if len(digests) - held_out < MIN_TRAINING_IMAGES or not held_out:
        raise DataError(
            f"Too few images: {len(digests) - held_out} to train on and {held_out} held out, where a build needs "
            f"{MIN_TRAINING_IMAGES} and 1. Add questions about more images, or raise --limit. Useful probes take "
            "100 images or more."
        )


def _sources(dataset: Dataset, table: Table) -> list[Source]:
    files = {origin.file for group in dataset.groups for origin in group.questions.values()}
    sources = []
    for file in sorted(files):
        rows = table[table.sources == file.name]
        chat, checksum = int(rows.from_chat().sum()), hashlib.sha256(file.read_bytes()).hexdigest()
        counts = {"questions": len(rows) - chat, "chat_questions": chat, "images": len(set(rows.images))}
        sources.append(Source(file=file.name, sha256=checksum, **counts))
    return sources


def _test_inputs(training: Table, names: list[str]) -> Features:
    """Drawn around the real images' mean: typical enough not to saturate a score, yet nobody's data."""
    rng = np.random.default_rng(0)
    real = training.has("consistency")
    inputs = {}
    for name in names:
        matrix = training.features[name][real]
        drawn = rng.normal(matrix.mean(axis=0), matrix.std(axis=0) / 2, (TEST_VECTORS, matrix.shape[1]))
        inputs[name] = drawn.astype(np.float32)
    return inputs
