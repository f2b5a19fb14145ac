"""A bundle's figures as tables, and its model card."""

from typing import TYPE_CHECKING

from groundglass.commands import format_figure
from groundglass.probes.metrics import OUTPUT_STATISTIC, PAPER, TEXT_ONLY, Figure, Metrics, Result

if TYPE_CHECKING:
    from groundglass.probes.bundle import Manifest

_RIVALS = (OUTPUT_STATISTIC, PAPER, TEXT_ONLY)

_CARD = """\
# Probes {manifest.version}

Consistency and mirage probes for `{manifest.target.model}`{tiling}. They were trained on {metrics.training_images}
images; {metrics.held_out_images} more were held out.{origin} All labels are model-labelled, by that model in
{provenance.precision} on the `{provenance.backend}` back end. Sentences were compared by `{provenance.judge}`.

## Data

{data}

The bundle holds no image and no question.{reference} The data's own answers were used only for the accuracies below.

{provenance.credits}

## Results

Five folds by image: each row was scored by probes for which every choice was made on the other four folds. This bundle
is the one that `held out` was scored by. A file's rows are its short answers. `free` has the free answers of all files,
and `system prompt` both kinds under one. Brackets hold 95% intervals over resampled images.

{results}

{means}The output statistic is the best one on each set of rows, picked with hindsight. The probe's lead over
each rival, on the same resamples:

{leads}

{shares}

## Verifying

Consistency after extra passes, on the same folds. The cost is counted in passes over a new image.

{verified}

## Deciding

At most 10% of accepted answers inconsistent, at 90% confidence. Each fold's threshold came from the other four.

{decided}

## Limits

- The scores predict the model's own behaviour, not correctness. A consistent answer can be wrong, and a mirage right.
- The figures hold for images and questions like the data above. `in_distribution` catches only clear departures.
- Pooled figures include the differences between files. The calibration error of a few hundred rows is mostly noise.
- The content-free images counted here are of the kinds trained on. Consistency was not trained on any.
"""


def results_table(metrics: Metrics) -> list[list[str]]:
    header = ["score", "data", "rows", "positive", "AUROC", "calibration error", *_RIVALS]
    return [header, *map(_result_row, metrics.results)]


def shares_table(metrics: Metrics) -> list[list[str]]:
    rows = ([share.of, str(share.rows), with_interval(share, ".0%")] for share in metrics.shares if share.rows)
    return [["share", "of rows", "value"], *rows]


def verified_table(metrics: Metrics) -> list[list[str]]:
    rows = (
        [
            each.method,
            each.data,
            f"{each.passes:.2f}",
            with_interval(each.auroc, ".3f"),
            f"{each.calibration_error:.3f}",
        ]
        for each in metrics.verified
    )
    return [["method", "data", "passes", "AUROC", "calibration error"], *rows]


def decided_table(metrics: Metrics) -> list[list[str]]:
    rows = [["verify", "data", "rows", "accepted", "inconsistent among them", "their accuracy"]]
    for each in metrics.decided:
        figures = (with_interval(figure, ".1%") for figure in (each.accepted, each.inconsistent, each.accuracy))
        rows.append([each.verify, each.data, str(each.rows), *figures])
    return rows


def model_card(manifest: Manifest) -> str:
    metrics, provenance = manifest.metrics, manifest.provenance
    data = [
        [each.file, *map(str, (each.questions, each.chat_questions, each.mirage_only, each.images))]
        for each in provenance.data
    ]
    leads = [
        [result.score, result.data, *(with_interval(result.rivals[name].lead, "+.3f") for name in _RIVALS)]
        for result in metrics.results
    ]
    return _CARD.format(
        manifest=manifest,
        metrics=metrics,
        provenance=provenance,
        tiling=", with tiling" if manifest.target.preprocessing.get("tiling") else "",
        data=_markdown(
            [["file", "short questions", "chat questions", "of them, with the mirage label only", "images"], *data]
        ),
        results=_markdown(results_table(metrics)),
        means="".join(
            f"The mean for {result.score} is over {', '.join(result.files)}.\n"
            for result in metrics.results
            if result.files
        ),
        leads=_markdown([["score", "data", *_RIVALS], *leads]),
        shares=_markdown(shares_table(metrics)),
        verified=_markdown(verified_table(metrics)),
        decided=_markdown(decided_table(metrics)),
        origin="".join(f" The {score} probe is `{family}`." for score, family in provenance.families.items())
        + (f" They refresh {provenance.parent}." if provenance.parent else ""),
        reference=" `reference.npz` holds a sample's pooled activations." if manifest.reference_sha256 else "",
    )


def _result_row(result: Result) -> list[str]:
    own = [f"{result.positive_share:.0%}", with_interval(result.auroc, ".3f"), f"{result.calibration_error:.3f}"]
    rivals = (format_figure(result.rivals[name].auroc, ".3f") for name in _RIVALS)
    return [result.score, result.data, str(result.rows), *own, *rivals]


def with_interval(figure: Figure, form: str) -> str:
    bounds = f" ({figure.interval[0]:{form}} to {figure.interval[1]:{form}})" if figure.interval else ""
    return format_figure(figure.value, form) + bounds


def _markdown(rows: list[list[str]]) -> str:
    header, *body = ([cell.replace("|", r"\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))
