"""The probes that serve, and why they were chosen."""

from functools import partial

from scipy.special import expit

from groundglass.probes import card
from groundglass.probes.bundle import Manifest
from groundglass.probes.measures import calibration_error
from groundglass.probes.metrics import ALL, MEAN, PAPER
from training.report import plots
from training.report.consistency_data import ConsistencyData
from training.report.sections import Grid, Section


def served_sections(manifest: Manifest) -> list[Section]:
    metrics = manifest.metrics
    aurocs = {
        f"{each.score}, {each.data}": [each.auroc, *(rival.lead for rival in each.rivals.values())]
        for each in metrics.results
    }
    leads = [f"lead over {name}" for name in metrics.results[0].rivals]
    sections = [
        Section(
            "The serving probes",
            f"Bundle {manifest.version}, from its own build: five folds by image, with every rival on the same folds. "
            "The default fit fuses hidden states with statistics of the whole answer, and learns from the measurements "
            "behind each label.",
            [Grid("AUROC", ["AUROC", *leads], aurocs), _grid("Shares", card.shares_table(metrics), 1)],
        )
    ]
    overall = MEAN if any(each.data == MEAN for each in metrics.verified) else ALL
    if curve := [each for each in metrics.verified if each.data == overall and "embeddings" not in each.method]:
        grids = [_grid("Verifying", card.verified_table(metrics), 2), _grid("Deciding", card.decided_table(metrics), 2)]
        plot = partial(plots.quality_against_cost, sorted(curve, key=lambda each: each.passes))
        sections.append(Section("Quality against cost", "`verify=auto` at its own budget, and at others.", grids, plot))
    return sections


def headline(manifest: Manifest) -> list[str]:
    return [
        f"The serving {each.score} probe has an AUROC of {card.with_interval(each.auroc, '.2f')} on {each.rows:,} "
        "answers about images that it had not seen. Its lead over the paper's probe is "
        f"{card.with_interval(each.rivals[PAPER].lead, '+.2f')}."
        for each in manifest.metrics.results
        if each.data == ALL
    ]


def calibration(data: ConsistencyData) -> Section:
    scores = {score: (data.table.labels[score], expit(logits)) for score, logits in data.default_logits.items()}
    errors = [
        f"{calibration_error(y[known], p[known]):.3f}" if (known := y + p >= 0).any() else "n/a"
        for y, p in scores.values()
    ]
    return Section(
        "Reliability diagrams",
        "The default fit on this report's short answers, out of fold. A dot's area is its share of the answers.",
        [Grid("Calibration", list(scores), {"expected calibration error": errors})],
        partial(plots.reliability, scores),
    )


def _grid(caption: str, table: list[list[str]], named_by: int) -> Grid:
    header, *rows = table
    return Grid(caption, header[named_by:], {", ".join(row[:named_by]): row[named_by:] for row in rows})
