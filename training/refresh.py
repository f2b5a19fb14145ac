"""A build from the audits of live traffic, starting from the serving bundle if there is one."""

from uuid import UUID

from groundglass.engine.engine import Engine
from groundglass.errors import DataError
from groundglass.labeller import Labeller
from groundglass.probes.bundle import Bundle, Source
from groundglass.probes.features import candidate_features, extract_features
from groundglass.probes.linear import LinearProbe
from groundglass.probes.scores import Scores
from groundglass.probes.store import Store
from groundglass.probes.target import Target
from groundglass.prompts import Question
from groundglass.records.audits import Audits
from groundglass.settings import Settings
from training.audit_count import AuditCount
from training.fitting import fit_probes
from training.labelling import make_labeller
from training.pipeline import Outcome, fit_bundle, provenance_of, release
from training.promotion import Verdict, compare_refresh, unless_threshold_is_lost
from training.reference import DRAWN_ROWS_OF_A_KIND, pack_reference, unpack_reference
from training.shards import Drawn
from training.table import Entry, Table, drawn_entry

AUDITS = "audits"
# The newest. Their features take half a gigabyte with the default model, and the fit copies them.
MAX_AUDITS = 5000
# A content-free logit, at a probability of 0.99.
_SURELY_BLANK = 4.6


def refresh(settings: Settings, audits: Audits, promote: bool = False) -> Outcome | AuditCount:
    """The count, if too few of the audits are this model's and new to its probes."""
    engine, store = Engine(settings), Store(settings.store_dir)
    target = Target.of(engine)
    parent = store.serving(target)
    names = sorted({*candidate_features(engine.layers), *(parent.probes.feature_names if parent else ())})
    # On audits that it has learned from, the serving bundle would look better than it is.
    learned = parent.manifest.provenance.last_audit if parent else None
    found = [
        each for each in audits.with_features(target.key, learned, MAX_AUDITS) if each.features.keys() >= set(names)
    ]
    entries = [
        Entry({name: each.features[name] for name in names}, each.labels | {"content_free": 0}, each.image, AUDITS)
        for each in found
    ]
    if not (count := AuditCount(len(entries), len({entry.image for entry in entries}))).enough:
        return count
    return _learn(entries, max(each.id for each in found), parent, make_labeller(engine), promote)


def _learn(entries: list[Entry], last_audit: UUID, parent: Bundle | None, labeller: Labeller, promote: bool) -> Outcome:
    engine, old = labeller.engine, parent.probes if parent else None
    if old and not all(isinstance(probe, LinearProbe) for probe in (old.consistency, old.mirage)):
        raise DataError("A refresh starts from linear probes, and the serving ones are not. Build with --data.")
    names = list(entries[0].features)
    if old:
        # A blank is a mirage whatever its blind pass says, and must not teach that blanks have content.
        entries = [entry for entry in entries if old.content_free.logit(entry.features) < _SURELY_BLANK]
    # The reference stays as it is: an audit's features must not outlive its record.
    reference = parent.reference if parent else None
    retained = unpack_reference(reference) if reference else _drawn(labeller, names)
    table = Table.of([*entries, *retained.entries(names)])
    source = Source(
        file=AUDITS, sha256="", questions=len(entries), chat_questions=0, images=len({each.image for each in entries})
    )
    provenance = provenance_of(labeller, [source], parent.manifest.provenance.credits if parent else "")
    provenance = provenance.model_copy(update={"parent": parent and parent.manifest.version, "last_audit": last_audit})
    bundle, validated = fit_bundle(
        table,
        lambda training: fit_probes(training, candidate_features(engine.layers), old),
        Target.of(engine),
        provenance,
        reference or (None if parent else pack_reference(retained)),
        old.calibration if old else None,
    )

    def judge() -> Verdict:
        if not old:
            return Verdict(True, "no other bundle serves this model")
        if not reference:
            return Verdict(False, "the serving bundle has no reference set, so a regression could not be seen")
        tested, new = validated.table, Scores(*(validated.predicted[score] for score in Scores._fields))
        verdict = compare_refresh(tested, new, old.score(tested.features), tested.sources == AUDITS)
        return unless_threshold_is_lost(verdict, bundle.probes, old, engine.settings)

    return release(bundle, Store(engine.settings.store_dir), promote, judge)


def _drawn(labeller: Labeller, names: list[str]) -> Table:
    question, entries = Question("What is this?"), []
    for seed in (f"{number:x}" for number in range(DRAWN_ROWS_OF_A_KIND)):
        for content_free in (True, False):
            kind, made = labeller.ask_drawn(seed, question, content_free)
            entries.append(drawn_entry(Drawn(kind, made.text), extract_features(question, made), seed))
    return Table.of(entry._replace(features={name: entry.features[name] for name in names}) for entry in entries)
