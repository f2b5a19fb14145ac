"""The mirage paper's rows: free replies under one label, as contrastive pairs and as all examples."""

from collections.abc import Iterable

import numpy as np

from groundglass.data.groups import ImageGroup
from groundglass.engine.sites import Component, Pooling, Site
from groundglass.probes.measures import Column, Resamples, Rows
from training.report.crossing import Crossed
from training.report.mirage_labels import EVIDENCE, PAPER, mirage_labels
from training.report.mutations import DIFFERENCE, POOLINGS, Mutations
from training.table import Entry, Table

ALL, CONTRASTIVE, ALL_EXAMPLES = "all", "contrastive", "all examples"
STRATEGIES = ("logistic", "mlp", "concatenated", "difference")
# Base questions of each class: for the paper's label to be used, and for a dataset to have a column.
MIN_FOR_PAPER, MIN_FOR_COLUMN = 30, 15


def mirage_table(groups: Iterable[ImageGroup], mutations: Mutations) -> Table:
    entries = []
    bases: dict[object, int] = {}
    for group in groups:
        for row, features in mutations.read(group):
            origin, seen, harnessing = group.questions[row.question], row.seen, row.prior_harnessing
            labels = mirage_labels(seen, origin.reference(row.question)) | {
                "base": bases.setdefault((group.key, row.question), len(bases)),
                "tokens": sum(map(bool, seen.pieces)),
                "reliant": row.image_reliant,
                "harnessing": np.nan if harnessing is None else harnessing,
            }
            entries.append(Entry(features, labels, group.digest, origin.source, seen.reply))
    return Table.of(entries)


def example_sets(labels: Column, bases: Column) -> dict[str, Rows]:
    """All examples: one reply of each class for a base question. Contrastive: those of the questions with both."""
    order = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(labels)))
    examples = np.zeros(len(labels), bool)
    examples[order[np.unique(2 * bases[order] + labels[order], return_index=True)[1]]] = True
    paired = np.intersect1d(bases[examples & (labels == 0)], bases[examples & (labels == 1)])
    return {CONTRASTIVE: examples & np.isin(bases, paired), ALL_EXAMPLES: examples}


class MirageData:
    def __init__(self, replies: Table, label: str | None, layers: list[int], heads: int, min_tokens: int) -> None:
        """Without a label: the paper's, if the model abstains often enough for it."""
        self.replies, self._layers, self._heads = replies, layers, heads
        self.min_tokens, self.long = min_tokens, replies.labels["tokens"] >= min_tokens
        self.label = label or (PAPER if self._rarer_class(PAPER, self.long) >= MIN_FOR_PAPER else EVIDENCE)
        sets = self.example_sets(self.label)
        self.table, self.sets = (
            replies[sets[ALL_EXAMPLES]],
            {name: rows[sets[ALL_EXAMPLES]] for name, rows in sets.items()},
        )
        for name, matrix in list(self.table.features.items()):
            if name.removeprefix(DIFFERENCE).startswith(Component.HEADS):
                self.table.features.update(
                    {f"{name}.{head}": own for head, own in enumerate(np.split(matrix, heads, axis=1))}
                )
        sources = [str(name) for name in np.unique(replies.sources)]
        large = [
            name
            for name in sources
            if self._rarer_class(self.label, self.long & (replies.sources == name)) >= MIN_FOR_COLUMN
        ]
        self.columns: dict[str, Rows] = {name: self.table.sources == name for name in large if len(sources) > 1}
        self.columns[ALL] = np.ones(len(self.table), bool)
        self.resamples = Resamples(self.table.images)
        self._logits: dict[tuple[str, ...], Column] = {}

    def example_sets(self, label: str) -> dict[str, Rows]:
        return example_sets(np.where(self.long, self.replies.labels[label], np.nan), self.replies.labels["base"])

    def sites(
        self, strategy: str, component: Component = Component.RESIDUAL, pooling: Pooling | None = None
    ) -> list[str]:
        joined = strategy == "concatenated"
        poolings = (
            [pooling] if pooling else POOLINGS if component is Component.RESIDUAL and not joined else POOLINGS[:1]
        )
        heads = range(self._heads) if component is Component.HEADS and not joined else [None]
        prefix = DIFFERENCE * (strategy == "difference")
        return [
            f"{prefix}{Site(component, layer, own, head)}"
            for own in poolings
            for layer in self._layers
            for head in heads
        ]

    def probe(self, strategy: str, examples: str, column: str = ALL, sites: list[str] | None = None) -> Column:
        """Trained on that set's rows in the column, and tested on all examples in it."""
        sites = sites or self.sites(strategy)
        if (key := (strategy, examples, column, *sites)) not in self._logits:
            family, rows = strategy.replace("difference", "logistic"), self.sets[examples] & self.columns[column]
            self._logits[key] = Crossed.probe(family, sites, self.table, self.label, rows).logits
        return self.accuracy(self._logits[key], self.columns[column])

    def accuracy(self, logits: Column, rows: Rows) -> Column:
        return self.resamples.balanced_accuracy(self.table.labels[self.label], logits, rows)

    def _rarer_class(self, label: str, rows: Rows) -> int:
        labels = self.replies.labels
        return min(len(set(labels["base"][rows & (labels[label] == value)])) for value in (0, 1))
