"""Makes whatever labels the analyses lack, and runs them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from threadpoolctl import threadpool_limits
from tqdm import tqdm

from groundglass.data.groups import Dataset, ImageGroup
from groundglass.labeller import Labeller
from groundglass.probes.features import spaced_layers
from training.captures import Captures, ablation_sites
from training.report import ablations, confounds, consistency, mirage, served
from training.report.consistency_data import ConsistencyData, consistency_tables
from training.report.equivalence import EquivalenceSets
from training.report.mirage_data import MirageData, mirage_table
from training.report.mutations import Mutations
from training.report.rewriting import Rewriter
from training.report.sections import Section
from training.shards import Record, Shards

_CONSISTENCY = (
    consistency.methods,
    served.calibration,
    consistency.thresholds,
    consistency.agreement,
    consistency.transfer,
    ablations.components,
    ablations.layers,
    ablations.tokens,
    ablations.sample_efficiency,
    ablations.representatives,
    consistency.correct_only,
    consistency.accuracy,
    ablations.projection,
    ablations.paraphrases,
)
_MIRAGE = (
    mirage.labels,
    mirage.probes,
    mirage.activation_sites,
    confounds.text_control,
    confounds.reliance,
    confounds.priors,
)
MIN_IMAGES = 10


@dataclass(frozen=True)
class Study:
    dataset: Dataset
    labeller: Labeller
    shards: Shards[Record]
    rewriter: Rewriter = field(default_factory=Rewriter)
    layers: int = 8
    # How many of the dataset's images get paraphrases and mutations.
    images: int = 100
    reply_tokens: int = 64

    def consistency(self) -> list[Section]:
        groups, layers = self.dataset.groups, self.labeller.engine.layers
        captures = Captures(self.labeller, self.shards, ablation_sites(self._searched))
        sets = EquivalenceSets(self.labeller, self.shards, self._searched, self.rewriter)
        captures.capture_labelled(groups, chat=False)
        sets.label(self._studied)
        table, paraphrased = consistency_tables(groups, self.shards, captures, sets, layers)
        if len(set(table.images)) < MIN_IMAGES:
            return [Section("Too few short answers", f"The analyses take labels for {MIN_IMAGES} images.")]
        return _run(_CONSISTENCY, ConsistencyData(table, paraphrased, layers, self._searched))

    def mirage(self, label: str | None, min_tokens: int) -> list[Section]:
        mutations = Mutations(self.labeller, self.shards, self._searched, self.rewriter, self.reply_tokens)
        mutations.label(self._studied)
        replies = mirage_table(self.dataset.groups, mutations)
        if len(set(replies.images)) < MIN_IMAGES:
            return [Section("Too few free replies", f"The analyses take mutations for {MIN_IMAGES} images.")]
        return _run(_MIRAGE, MirageData(replies, label, self._searched, self.labeller.engine.heads, min_tokens))

    @property
    def _searched(self) -> list[int]:
        return spaced_layers(self.labeller.engine.layers, self.layers)

    @property
    def _studied(self) -> list[ImageGroup]:
        return self.dataset.groups[: self.images]


def _run[D](analyses: Sequence[Callable[[D], Section]], data: D) -> list[Section]:
    # The matrices are small, and more threads only wait for each other.
    with threadpool_limits(limits=1, user_api="blas"):
        return [analysis(data) for analysis in tqdm(analyses, "Analysing", unit="analysis")]
