"""The consistency paper's rows, its softer labels, and the fits that its analyses share."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from groundglass.answers import normalise
from groundglass.data.groups import ImageGroup
from groundglass.engine.sites import Component, Pooling, Site
from groundglass.labels import Observation, pairwise_score
from groundglass.probes.features import candidate_features
from groundglass.probes.measures import Column, Resamples, Rows
from training.captures import Captures
from training.evaluation import large_files
from training.fitting import fit_score
from training.report.crossing import Crossed, Scorer
from training.report.equivalence import EquivalenceSets
from training.shards import Record, Shards
from training.table import Entry, Table, stored_entries

LABEL, MEAN = "consistency", "mean"
AGREEMENT_SIZES = (2, 3, 5)
# The paper's own penalty zeroes every weight on a few hundred rows, so the ablations use this one.
TUNED = "logistic"


def optimal_threshold(scores: Column) -> float:
    """The least score of the upper group, in the split that leaves the least squared error within the two."""
    candidates = np.unique(scores)
    errors = [
        sum(part.var() * len(part) for part in (scores[scores < at], scores[scores >= at])) for at in candidates[1:]
    ]
    return float(candidates[1 + np.argmin(errors)] if errors else candidates[0])


def consistency_tables(
    groups: Iterable[ImageGroup], shards: Shards[Record], captures: Captures, sets: EquivalenceSets, layers: int
) -> tuple[Table, Table]:
    """Every short answer, and those of them that have paraphrases, with their representatives' features."""
    names = sorted({*candidate_features(layers), *sites(range(layers))})
    every, paraphrased = [], []
    for group in groups:
        equivalents = {record.question: (record, features) for record, features in sets.read(group)}
        for seen, entry in _entries(group, shards, captures, names):
            every.append(entry)
            if seen.question in equivalents:
                record, features = equivalents[seen.question]
                both = {"both": float(all(map(seen.agrees, record.replies)))}
                paraphrased.append(entry._replace(features=entry.features | features, labels=entry.labels | both))
    return Table.of(every), Table.of(paraphrased)


def _entries(
    group: ImageGroup, shards: Shards[Record], captures: Captures, names: list[str]
) -> Iterator[tuple[Observation, Entry]]:
    captured = {record.question: features for record, features in captures.read(group)}
    rng = np.random.default_rng(int(group.key, 16))
    for seen, entry in stored_entries(group, shards, names):
        if isinstance(seen, Observation) and seen.question in captured and not seen.question.from_chat:
            answers, more = seen.answers, {"pairwise": seen.pairwise_score}
            for size in AGREEMENT_SIZES:
                more[f"agreement.{size}"] = pairwise_score([answers[at] for at in rng.permutation(len(answers))[:size]])
            if (reference := group.questions[seen.question].reference(seen.question)) is not None:
                replies = (seen.reply, *seen.variant_replies.values())
                more["accuracy"] = float(
                    np.mean([normalise(each, seen.question.options) == reference for each in replies])
                )
            yield seen, entry._replace(features=entry.features | captured[seen.question], labels=entry.labels | more)


def sites(
    layers: Iterable[int], component: Component = Component.RESIDUAL, pooling: Pooling = Pooling.LAST_PROMPT
) -> list[str]:
    return [str(Site(component, layer, pooling)) for layer in layers]


class ConsistencyData:
    def __init__(self, table: Table, paraphrased: Table, layers: int, searched: list[int]) -> None:
        self.table, self.paraphrased, self.layers, self.searched = table, paraphrased, layers, searched
        self.sets: dict[str, Rows] = {name: table.sources == name for name in large_files(table, LABEL)}
        self.sets = self.sets or {"all": np.ones(len(table), bool)}
        self.resamples = Resamples(table.images)
        self._fits: dict[tuple[str, ...], dict[str, Crossed]] = {}

    def fits(self, family: str = TUNED, among: Sequence[str] = ()) -> dict[str, Crossed]:
        """For each set, the probes that were trained on it alone."""
        among = among or sites(self.searched)
        if (key := (family, *among)) not in self._fits:
            self._fits[key] = {
                name: Crossed.probe(family, among, self.table, LABEL, own) for name, own in self.sets.items()
            }
        return self._fits[key]

    def probe(self, family: str = TUNED, among: Sequence[str] = ()) -> dict[str, Column]:
        return self.aurocs(self.within_sets({name: fit.logits for name, fit in self.fits(family, among).items()}))

    def within_sets(self, columns: dict[str, Column]) -> Column:
        return np.select(list(self.sets.values()), [columns[name] for name in self.sets], np.nan)

    def aurocs(self, scores: Column, labels: Column | None = None, rows: Rows | bool = True) -> dict[str, Column]:
        labels = self.table.labels[LABEL] if labels is None else labels
        return with_mean({name: self.resamples.auroc(labels, scores, own & rows) for name, own in self.sets.items()})

    @cached_property
    def default_logits(self) -> dict[str, Column]:
        """Of the fit that a build makes, on all sets together."""
        names = candidate_features(self.layers)
        table = self.table.with_features(names)

        def crossed(score: str) -> Column:
            def fit(training: Table) -> Scorer:
                probe = fit_score(training, score, names)
                return lambda test: probe.logit(test.features)

            return Crossed(fit, table, score).logits

        return {score: crossed(score) for score in (LABEL, "mirage")}


def with_mean(by_set: dict[str, Column]) -> dict[str, Column]:
    return by_set | {MEAN: np.mean(list(by_set.values()), axis=0)}
