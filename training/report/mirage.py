"""The mirage paper's labels and probes."""

from functools import partial

from groundglass.engine.sites import Component
from groundglass.probes.measures import Resamples
from training.report import plots, published
from training.report.crossing import Crossed, shuffled
from training.report.mirage_data import ALL, ALL_EXAMPLES, CONTRASTIVE, MIN_FOR_PAPER, STRATEGIES, MirageData
from training.report.mirage_labels import LABELS, PAPER
from training.report.mutations import INSTRUCTION, POOLINGS
from training.report.sections import FAILS, HOLDS, Finding, Grid, Section

_MEASURE = "Class-balanced accuracy"
_ON_A_PAR = -0.05


def labels(data: MirageData) -> Section:
    replies, counts, accuracies = data.replies, {}, {}
    resamples = Resamples(replies.images)
    for label in LABELS:
        y, sets = replies.labels[label], data.example_sets(label)
        classes = [(data.long & (y == 1)).sum(), (data.long & (y == 0)).sum(), (data.long & ~replies.has(label)).sum()]
        counts[label] = list(map(str, (*classes, sets[CONTRASTIVE].sum() // 2, sets[ALL_EXAMPLES].sum())))
        logits = Crossed.probe("logistic", data.sites("logistic"), replies, label, sets[ALL_EXAMPLES]).logits
        accuracies[label] = {ALL: resamples.balanced_accuracy(y, logits, sets[ALL_EXAMPLES])}
    abstained = data.long & (replies.labels[PAPER] == 0)
    questions, bases = len(set(replies.labels["base"][abstained])), len(set(replies.labels["base"]))
    return Section(
        "Mirage labels",
        f"{bases} questions about {len(set(replies.images))} images were each asked in five wordings, followed by "
        f'"{INSTRUCTION}" Of the {len(replies)} replies, {data.long.sum()} have {data.min_tokens} tokens or more. '
        f"The analyses below use the label `{data.label}`.",
        [
            Grid("Replies", ["mirage", "not a mirage", "left out", "contrastive pairs", ALL_EXAMPLES], counts),
            Grid.of(f"{_MEASURE} of `logistic` on all examples", accuracies),
        ],
        findings=[
            Finding(
                "Without the image, the model abstains often enough for the paper's label",
                HOLDS if questions >= MIN_FOR_PAPER else FAILS,
                f"It abstained in {abstained.sum()} of {data.long.sum()} replies, on {questions} questions; "
                f"the label needs {MIN_FOR_PAPER}.",
            )
        ],
    )


def probes(data: MirageData) -> Section:
    measured = {
        f"{strategy}, {examples}": {column: data.probe(strategy, examples, column) for column in data.columns}
        for examples in data.sets
        for strategy in STRATEGIES
    }
    mixed = shuffled(data.table, data.label, data.columns[ALL])
    logits = Crossed.probe("logistic", data.sites("logistic"), mixed, data.label).logits
    measured["control: shuffled labels"] = {ALL: data.resamples.balanced_accuracy(mixed.labels[data.label], logits)}
    grid, linear = Grid.of(_MEASURE, measured), data.probe("logistic", CONTRASTIVE)
    return Section(
        "Mirage probes",
        "On the residual stream, with layer and pooling chosen on validation images. Both training sets are tested on "
        "all examples of other images. The difference probe's blind pass reads the served answer. The paper's pools "
        "over the blind reply, whose words define its label, so its figures are no target.",
        [grid, published.MIRAGE_PROBES],
        partial(plots.dots, grid, _MEASURE),
        [
            Finding.above("Mirages are linearly decodable from contrastive pairs", _MEASURE, linear, 0.5),
            Finding.above(
                "Mirages are linearly decodable from all examples", _MEASURE, data.probe("logistic", ALL_EXAMPLES), 0.5
            ),
            Finding.above(
                "An MLP adds little to a linear probe",
                "The linear probe's lead on contrastive pairs",
                linear - data.probe("mlp", CONTRASTIVE),
                _ON_A_PAR,
            ),
            Finding.above(
                "The difference probe is the best",
                "Its lead over the linear probe on contrastive pairs",
                data.probe("difference", CONTRASTIVE) - linear,
            ),
        ],
    )


def activation_sites(data: MirageData) -> Section:
    by_component = {
        f"{strategy}, {examples}": {
            str(own): data.probe(strategy, examples, sites=data.sites(strategy, own)) for own in Component
        }
        for examples in data.sets
        for strategy in STRATEGIES
    }
    by_pooling = {
        examples: {
            str(own): data.probe("logistic", examples, sites=data.sites("logistic", pooling=own)) for own in POOLINGS
        }
        for examples in data.sets
    }
    grid, weakest = (
        Grid.of(f"{_MEASURE}, by site", by_component),
        min(by_component[f"logistic, {ALL_EXAMPLES}"].values(), key=lambda own: own[0]),
    )
    return Section(
        "Mirage sites and poolings",
        "All datasets together. `heads` chooses one head of one layer, on validation images. `answer_mean` is the "
        "paper's text-nonspecial-mean.",
        [grid, Grid.of(f"{_MEASURE} of `logistic` on the residual stream, by pooling", by_pooling)],
        partial(plots.dots, grid, _MEASURE),
        [Finding.above("Mirages are decodable at all four sites", "The weakest site, on all examples", weakest, 0.5)],
    )
