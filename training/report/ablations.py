"""The consistency paper's ablations: where the signal is, and how much data it takes."""

from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.decomposition import PCA

from groundglass.engine.sites import Component, Pooling
from groundglass.probes.measures import Resamples
from training.report import plots, published
from training.report.consistency import ON_A_PAR, PAPERS_PROBES
from training.report.consistency_data import LABEL, MEAN, TUNED, ConsistencyData, sites
from training.report.crossing import Crossed
from training.report.equivalence import REPRESENTATIVES
from training.report.sections import Finding, Grid, Section

_SHARES = (5, 10, 25, 50)
_NOT_LABELLED = "No question has its extra labels yet. Raise --study-images."


def components(data: ConsistencyData) -> Section:
    kinds = (Component.RESIDUAL, Component.MLP, Component.ATTENTION)
    measured = {
        f"{component}, {family}": data.probe(family, sites(data.searched, component))
        for component in kinds
        for family in (TUNED, *PAPERS_PROBES[1:])
    }
    residual, *others = (measured[f"{component}, {TUNED}"][MEAN] for component in kinds)
    grid, lead = Grid.of("AUROC", measured), residual - np.max(others, axis=0)
    return Section(
        "Components",
        "The residual stream, and the outputs of the MLP and of attention, at the last prompt token.",
        [grid],
        partial(plots.dots, grid, "AUROC"),
        [Finding.above("The residual stream is as good as either component", "Its lead in mean AUROC", lead, ON_A_PAR)],
    )


def layers(data: ConsistencyData) -> Section:
    measured = {str(layer): data.probe(among=sites([layer])) for layer in range(data.layers)}
    means, grid = np.array([row[MEAN] for row in measured.values()]), Grid.of("AUROC by layer", measured)
    rise = means[data.layers // 2 :].mean(axis=0) - means[: max(1, data.layers // 4)].mean(axis=0)
    return Section(
        "Layers",
        "One probe for each layer of the residual stream.",
        [grid],
        partial(plots.lines, grid, "Layer", "AUROC"),
        [Finding.above("The signal grows with depth", "Second half of the layers less the first quarter", rise)],
    )


def tokens(data: ConsistencyData) -> Section:
    poolings = (Pooling.LAST_IMAGE, Pooling.LAST_ANSWER, Pooling.LAST_PROMPT)
    measured = {str(pooling): data.probe(among=sites(data.searched, pooling=pooling)) for pooling in poolings}
    lead = measured[Pooling.LAST_PROMPT][MEAN] - measured[Pooling.LAST_IMAGE][MEAN]
    return Section(
        "Tokens",
        "`last_answer` is the token before the end of the turn, which the paper calls the second last.",
        [Grid.of("AUROC", measured), published.TOKENS],
        findings=[
            Finding.above("The last prompt token tells more than the last image token", "Its lead in mean AUROC", lead)
        ],
    )


def sample_efficiency(data: ConsistencyData) -> Section:
    table, among = data.table, sites(data.searched)
    distinct, image = np.unique(table.images, return_inverse=True)
    percentile = 100 * np.random.default_rng(0).permutation(len(distinct))[image] / len(distinct)
    measured = {}
    for share in _SHARES:
        fits = {
            name: Crossed.probe(TUNED, among, table, LABEL, own & (percentile < share))
            for name, own in data.sets.items()
        }
        measured[f"{share}%"] = data.aurocs(data.within_sets({name: fit.logits for name, fit in fits.items()}))
    measured["100%"] = data.probe()
    grid, loss = (
        Grid.of("AUROC by the share of the training images", measured),
        measured["10%"][MEAN] - data.probe()[MEAN],
    )
    return Section(
        "Sample efficiency",
        "A tenth of the paper's training data is 600 to 1,000 answers for each set.",
        [grid],
        partial(plots.lines, grid, "Training images, percent", "AUROC"),
        [Finding.above("A tenth of the data gives most of the result", "Its mean AUROC less that of all", loss, -0.05)],
    )


def projection(data: ConsistencyData) -> Section:
    [site], table = sites([layer := data.layers * 4 // 5]), data.table
    points = {
        name: (PCA(2, random_state=0).fit_transform(table.features[site][own]), table.labels[LABEL][own])
        for name, own in data.sets.items()
    }
    text = f"The first two principal components of the last prompt token in layer {layer}, at about the paper's depth."
    return Section("Principal components", text, plot=partial(plots.projections, points))


def representatives(data: ConsistencyData) -> Section:
    title, table, among = "Choice of representative", data.paraphrased, sites(data.searched)
    if not len(table):
        return Section(title, _NOT_LABELLED)
    fit, resamples = Crossed.probe(TUNED, among, data.table, LABEL), Resamples(table.images)
    prefixes = {"original": ""} | {name: f"{name}/" for name in REPRESENTATIVES}
    aurocs = {
        name: resamples.auroc(
            table.labels[LABEL],
            fit.score(replace(table, features={site: table.features[prefix + site] for site in among})),
        )
        for name, prefix in prefixes.items()
    }
    changes = {name: aurocs[name] - aurocs["original"] for name in REPRESENTATIVES}
    measured = {
        name: {"AUROC": values} | ({"change": changes[name]} if name in changes else {})
        for name, values in aurocs.items()
    }
    return Section(
        title,
        f"One probe, trained on the originals of all sets, reads a variant's pass in the original's place "
        f"({len(table)} questions).",
        [Grid.of("All sets together", measured), published.REPRESENTATIVES],
        findings=[
            Finding.above(
                "Any variant can stand for its set",
                "Mean change in AUROC",
                np.mean(list(changes.values()), axis=0),
                ON_A_PAR,
            )
        ],
    )


def paraphrases(data: ConsistencyData) -> Section:
    title, table, among = "Equivalence sets with paraphrases", data.paraphrased, sites(data.searched)
    if not len(table):
        return Section(title, _NOT_LABELLED)
    labels, resamples = {"image": LABEL, "both": "both"}, Resamples(table.images)
    logits = {name: Crossed.probe(TUNED, among, table, label).logits for name, label in labels.items()}
    measured = {
        f"trained on {trained}": {
            f"tested on {name}": resamples.auroc(table.labels[label], own) for name, label in labels.items()
        }
        for trained, own in logits.items()
    }
    shares = {"inconsistent": {name: resamples.mean(1 - table.labels[label]) for name, label in labels.items()}}
    across = measured["trained on image"]["tested on both"]
    return Section(
        title,
        f"`image` is the usual label. `both` needs the same answer to three paraphrases on five variants "
        f"({len(table)} questions).",
        [Grid.of("AUROC, all sets together", measured), Grid.of("The labels", shares, ".0%"), published.PARAPHRASES],
        findings=[Finding.above("A probe trained on image changes carries over to paraphrases", "AUROC", across, 0.5)],
    )
