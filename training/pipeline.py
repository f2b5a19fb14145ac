"""A build: label, fit, measure, publish, and decide whether the new bundle serves."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from groundglass.batch.spread import Spread
from groundglass.data.groups import Dataset
from groundglass.engine.engine import Engine
from groundglass.errors import DataError
from groundglass.labeller import Labeller
from groundglass.labels import Observation
from groundglass.probes.bundle import Bundle, Provenance, Source
from groundglass.probes.features import OUTPUT_STATISTICS, Features, candidate_features, sites_of
from groundglass.probes.risk import Calibration
from groundglass.probes.scores import Probes
from groundglass.probes.store import Store
from groundglass.probes.target import Target
from groundglass.settings import Settings
from training.archive import Archive
from training.captures import Captures
from training.chat_questions import add_chat_questions
from training.deciding import Deciding
from training.evaluation import Validated, cross_validate, summarise
from training.exporting import Export
from training.fitting import fit_probes
from training.labelling import Extent, keep_labelled, label_dataset, make_labeller
from training.promotion import Verdict, compare, unless_threshold_is_lost
from training.reference import pack_reference
from training.shards import Record, Shards, label_shards
from training.table import Entry, Table, is_held_out, stored_entries

MIN_TRAINING_IMAGES = 10
TEST_VECTORS = 3


@dataclass(frozen=True)
class Outcome:
    bundle: Bundle
    verdict: Verdict


def label(
    dataset: Dataset, engine: Engine, labels: Path | None, extent: Extent, spread: Spread | None, chat: bool = True
) -> tuple[Labeller, Shards[Record]]:
    labeller = make_labeller(engine)
    shards = label_shards(labeller)
    archive = Archive(labels, shards.recipe) if labels else None
    for group in dataset.groups if chat else ():
        add_chat_questions(group)
    if extent is Extent.NONE:
        keep_labelled(dataset, shards, archive)
    label_dataset(dataset, labeller, shards, archive, spread, variants=extent is Extent.BOTH)
    return labeller, shards


def build(
    dataset: Dataset,
    settings: Settings,
    promote: bool = False,
    labels: Path | None = None,
    extent: Extent = Extent.BOTH,
    credits: str = "",
    exports: Sequence[Export] = (),
    spread: Spread | None = None,
) -> Outcome:
    _require_images({group.digest for group in dataset.groups})
    engine = Engine(settings)
    target, store = Target.of(engine), Store(settings.store_dir)
    # Before the long part, so that a damaged store is reported at once.
    rival = None if promote else store.serving(target)
    labeller, shards = label(dataset, engine, labels, extent, spread)

    names = candidate_features(engine.layers)
    others = [
        *(rival.probes.feature_names if rival else ()),
        *(str(site) for each in exports for site in each.sites(engine)),
    ]
    table = Table.of(_entries(dataset, labeller, shards, sorted({*names, *others})))
    _require_images(set(table.images))

    def fit(training: Table) -> Probes:
        probes = fit_probes(training, names)
        for export in exports:
            probes = export.apply(probes, training, engine)
        return probes

    provenance = provenance_of(labeller, list(_sources(dataset, table)), credits)
    provenance.families = {export.score: str(export) for export in exports}
    held_out = table.split()[1]
    bundle, _ = fit_bundle(table, fit, target, provenance, pack_reference(held_out))

    def judge() -> Verdict:
        if rival is None:
            return Verdict(True, "no other bundle serves this model")
        if rival.manifest.version == bundle.manifest.version:
            return Verdict(True, "it is the bundle that served already")
        verdict = compare(bundle.probes, rival.probes, held_out)
        return unless_threshold_is_lost(verdict, bundle.probes, rival.probes, settings)

    return release(bundle, store, promote, judge)


def fit_bundle(
    table: Table,
    fit: Callable[[Table], Probes],
    target: Target,
    provenance: Provenance,
    reference: bytes | None,
    inherited: Calibration | None = None,
) -> tuple[Bundle, Validated]:
    # The matrices are small: more threads only wait for each other, and took five times as long.
    with threadpool_limits(limits=1):
        probes, validated = cross_validate(table, fit)
        deciding = Deciding(validated, inherited)
        probes, metrics = deciding.complete(probes), summarise(validated)
        metrics.verified, metrics.decided = list(deciding.verified()), list(deciding.decided())
    test_inputs = _test_inputs(table.split()[0], probes.feature_names)
    return Bundle.create(probes, test_inputs, target, provenance, metrics, reference), validated


def provenance_of(labeller: Labeller, data: list[Source], credits: str) -> Provenance:
    return Provenance(
        precision=labeller.engine.precision,
        backend=labeller.engine.backend,
        judge=labeller.judge.name,
        perturbations=asdict(labeller.strengths),
        data=data,
        credits=credits,
    )


def release(bundle: Bundle, store: Store, promote: bool, judge: Callable[[], Verdict]) -> Outcome:
    store.publish(bundle)
    verdict = Verdict(True, "--promote was given") if promote else judge()
    if verdict.promote:
        store.promote(bundle.manifest.version)
    return Outcome(bundle, verdict)


def _entries(dataset: Dataset, labeller: Labeller, shards: Shards[Record], names: list[str]) -> Iterator[Entry]:
    """Labels hold the residual stream. Any other site takes one more pass over each image."""
    stored = {*OUTPUT_STATISTICS, *map(str, labeller.sites)}
    extra = [name for name in names if name not in stored]
    captures = Captures(labeller, shards, sites_of(extra)) if extra else None
    if captures:
        captures.capture_labelled(dataset.groups)
    for group in dataset.groups:
        captured = {record.question: features for record, features in captures.read(group)} if captures else {}
        for record, entry in stored_entries(group, shards, [name for name in names if name in stored]):
            if captured:
                # A drawn image is scored by its content-free probe, so the real one's states may stand in.
                own = captured[record.question] if isinstance(record, Observation) else next(iter(captured.values()))
                entry.features.update({name: own[name] for name in extra})
            if captured or not extra:
                yield entry


def _require_images(digests: set[str]) -> None:
    held_out = sum(map(is_held_out, digests))
    if len(digests) - held_out < MIN_TRAINING_IMAGES or not held_out:
        raise DataError(
            f"Too few images: {len(digests) - held_out} to train on and {held_out} held out, where a build needs "
            f"{MIN_TRAINING_IMAGES} and 1. Add questions about more images, or raise --limit. Useful probes take "
            "100 images or more."
        )


def _sources(dataset: Dataset, table: Table) -> Iterator[Source]:
    for source in sorted(dataset.sources, key=lambda source: source.name):
        if (rows := table.sources == source.name).any():
            chat = int(table.from_chat()[rows].sum())
            counts = {
                "questions": int(rows.sum()) - chat,
                "chat_questions": chat,
                "images": len(set(table.images[rows])),
                "mirage_only": int((rows & ~table.has("consistency")).sum()),
            }
            yield Source(file=source.name, sha256=source.sha256, **counts)


def _test_inputs(training: Table, names: list[str]) -> Features:
    """Drawn around the real images' mean: typical enough not to saturate a score, yet nobody's data."""
    rng = np.random.default_rng(0)
    real = training.real()
    inputs = {}
    for name in names:
        matrix = training.features[name][real]
        drawn = rng.normal(matrix.mean(axis=0), matrix.std(axis=0) / 2, (TEST_VECTORS, matrix.shape[1]))
        inputs[name] = drawn.astype(np.float32)
    return inputs
