"""The mirage paper's controls and its two mechanisms: what the text alone explains."""

import re

import numpy as np

from training.report import published
from training.report.consistency import correlation
from training.report.crossing import Crossed, Scorer
from training.report.mirage_data import ALL, CONTRASTIVE, MirageData
from training.report.sections import Finding, Grid, Section
from training.rivals import naive_bayes
from training.table import Table

# The paper names its groups but not their phrases.
PHRASE_GROUPS = {
    "reasoning scaffold": r"step|first|second|finally|because|therefore|thus|let's|this means",
    "image grounding": r"(?:in|from|on) th(?:e|is) (?:image|picture|photo|scan)|shows?|shown|visible|depicts?|can see",
    "uncertainty": r"cannot|can't|unclear|uncertain|not (?:possible|clear|sure|enough)|difficult to",
    "hedging": r"likely|may|might|could|possibly|probably|appears?|seems?|suggests?|typically",
    "answer boilerplate": r"the (?:correct |final )?answer is|answer:|in (?:conclusion|summary)",
    "radiology terms": r"ct|mri|x-ray|radiograph|contrast|lesions?|opacit\w+|axial|effusion|lobe|ventricles?",
}


def text_control(data: MirageData) -> Section:
    table, y = data.table.with_features(()), data.table.labels[data.label]

    def fit(training: Table) -> Scorer:
        classes = [np.flatnonzero(training.labels[data.label] == value) for value in (0, 1)]
        balanced = [np.random.default_rng(0).permutation(rows)[: min(map(len, classes))] for rows in classes]
        return naive_bayes(training[np.concatenate(balanced)], data.label)

    grids, within = [], {}
    for examples, chosen in data.sets.items():
        logits = {name: Crossed(fit, table, data.label, chosen & own).logits for name, own in data.columns.items()}
        across = {
            source: {name: data.accuracy(logits[source], own) for name, own in data.columns.items()}
            for source in logits
        }
        within[examples] = {name: across[name][name] for name in across}
        grids.append(Grid.of(f"Transfer, {examples}: trained on the row and tested on the column", across))
    for examples, chosen in data.sets.items():
        gaps = {}
        for group, phrases in PHRASE_GROUPS.items():
            has = np.array(
                [bool(re.search(rf"\b(?:{phrases})(?!\w)", text, re.IGNORECASE)) for text in table.texts], bool
            )
            gaps[group] = {
                name: data.resamples.mean(has, chosen & own & (y == 1))
                - data.resamples.mean(has, chosen & own & (y == 0))
                for name, own in data.columns.items()
            }
        grids.append(
            Grid.of(f"Phrase groups, {examples}: their share in mirages less that in other replies", gaps, "+.0%")
        )
    lead = data.probe("logistic", CONTRASTIVE) - within[CONTRASTIVE][ALL]
    return Section(
        "The Naive Bayes control",
        "It sees the reply's words and word pairs, and is trained on equally many of each class.",
        [Grid.of("Class-balanced accuracy", within), published.NAIVE_BAYES, *grids],
        findings=[Finding.above("On contrastive pairs, the probe sees more than the reply's words", "Its lead", lead)],
    )


def reliance(data: MirageData) -> Section:
    replies, table = data.replies, data.table
    kinds, classes = {"image-free": 0, "image-reliant": 1}, {"mirage": 1, "not a mirage": 0}
    counts = {
        f"{source}, {kind}": [
            str(
                (
                    data.long
                    & (replies.sources == source)
                    & (replies.labels["reliant"] == value)
                    & (replies.labels[data.label] == y)
                ).sum()
            )
            for y in classes.values()
        ]
        for source in np.unique(replies.sources)
        for kind, value in kinds.items()
    }
    rows = {kind: table.labels["reliant"] == value for kind, value in kinds.items()}
    logits = {
        kind: Crossed.probe("logistic", data.sites("logistic"), table, data.label, own & data.sets[CONTRASTIVE]).logits
        for kind, own in rows.items()
    }
    measured = {
        f"trained on {kind}": {f"tested on {name}": data.accuracy(logits[kind], own) for name, own in rows.items()}
        for kind in kinds
    }
    gain = np.mean([measured[f"trained on {kind}"][f"tested on {kind}"] for kind in kinds], axis=0) - data.probe(
        "logistic", CONTRASTIVE
    )
    return Section(
        "Image reliance",
        "Whether a person would need the image to answer. These annotations are the dataset's own, a model's or a "
        "rule's, as --rewriter says. A kind with too few contrastive pairs has no probe.",
        [Grid("Replies", list(classes), counts), Grid.of("Class-balanced accuracy", measured), published.RELIANCE],
        findings=[
            Finding.below("Training on one kind of question does not separate it better", "The gain", gain, 0.05)
        ],
    )


def priors(data: MirageData) -> Section:
    index, y = data.table.labels["harnessing"], data.table.labels[data.label]
    # A question counts once, even if it has a reply of each class.
    once = np.isin(np.arange(len(y)), np.unique(data.table.labels["base"], return_index=True)[1])
    columns = {str(name): data.table.sources == name for name in np.unique(data.table.sources)} | {
        ALL: data.columns[ALL]
    }
    measured = {
        "mean index": {name: data.resamples.mean(index, own & once) for name, own in columns.items()},
        "correlation with mirages": {name: correlation(data.resamples, index, y, own) for name, own in columns.items()},
    }
    return Section(
        "The Prior Harnessing Index",
        'The log-probability of the dataset\'s answer given the question alone, less that given "What is the answer?". '
        "A yes-or-no question raises it by its form alone. The paper reads a low index as a spurious image, and a high "
        "one as textual bias.",
        [Grid.of("The index", measured, "+.2f"), published.PRIORS],
    )
