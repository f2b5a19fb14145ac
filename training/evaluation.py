"""Measures probes on held-out images. Intervals resample images, because an image's rows are not independent."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from groundglass.commands import format_figure, format_table
from groundglass.probes.bundle import Metrics, Result
from groundglass.probes.features import OUTPUT_STATISTICS
from groundglass.probes.linear import Probes, Scores
from training.table import SPARSE, Table

RESAMPLES = 1000
CALIBRATION_BINS = 10

Column = NDArray[np.floating]


def auroc(labels: Column, scores: Column) -> float:
    """Rows labelled NaN are left out. NaN if a single class remains."""
    known = ~np.isnan(labels)
    positive = labels[known] == 1
    positives, negatives = int(positive.sum()), int((~positive).sum())
    if not positives or not negatives:
        return np.nan
    return float((rankdata(scores[known])[positive].mean() - (positives + 1) / 2) / negatives)


def calibration_error(labels: Column, probabilities: Column) -> float:
    bins = np.minimum((probabilities * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, labels - probabilities)).sum() / len(labels))


def resample_by_image(images: NDArray[np.str_]) -> Iterator[NDArray[np.intp]]:
    _, index = np.unique(images, return_inverse=True)
    count = index.max() + 1
    rng = np.random.default_rng(0)
    for _ in range(RESAMPLES):
        times_drawn = np.bincount(rng.integers(count, size=count), minlength=count)
        yield np.repeat(np.arange(len(images)), times_drawn[index])


def interval(values: list[float]) -> tuple[float, float] | None:
    """The central 95%, or None if no resample had both classes."""
    if np.isnan(values).all():
        return None
    low, high = np.nanpercentile(values, [2.5, 97.5])
    return float(low), float(high)


def content_free_flagged(probes: Probes, table: Table) -> float:
    empty = table[table.labels["content_free"] == 1]
    return float((probes.score(empty.features).mirage > 0.5).mean())


def evaluate(probes: Probes, training: Table, held_out: Table) -> Metrics:
    results = []
    for score in Scores._fields:
        rows, known = held_out.labelled(score), training.labelled(score)
        sources = sorted(set(rows.sources))
        if sources:
            results.append(_result(probes, score, "all", rows, known))
        for source in sources if len(sources) > 1 else ():
            results.append(_result(probes, score, source, rows[rows.sources == source], known[known.sources == source]))
    sparse = held_out[held_out.sources == SPARSE]
    return Metrics(
        training_images=len(set(training.images)),
        held_out_images=len(set(held_out.images)),
        results=results,
        undecided_share=float(np.isnan(held_out.labelled("consistency").labels["mirage"]).mean()),
        content_free_flagged=content_free_flagged(probes, held_out),
        sparse_taken_for_content_free=float((probes.content_free.logit(sparse.features) > 0).mean()),
    )


def _result(probes: Probes, score: str, data: str, rows: Table, training: Table) -> Result:
    labels, predicted = rows.labels[score], getattr(probes.score(rows.features), score)
    statistic, sign = _best_statistic(training, score)
    ours, rival = auroc(labels, predicted), auroc(labels, sign * rows.features[statistic][:, 0])
    return Result(
        score=score,
        data=data,
        rows=len(rows),
        positive_share=float(labels.mean()),
        auroc=None if np.isnan(ours) else ours,
        auroc_interval=interval([auroc(labels[drawn], predicted[drawn]) for drawn in resample_by_image(rows.images)]),
        output_statistic=statistic,
        output_statistic_auroc=None if np.isnan(rival) else rival,
        calibration_error=calibration_error(labels, predicted),
    )


def _best_statistic(training: Table, score: str) -> tuple[str, int]:
    """The single output statistic, and its direction, that ranks the training rows best."""
    signed = [(name, sign) for name in OUTPUT_STATISTICS for sign in (1, -1)]
    aurocs = [auroc(training.labels[score], sign * training.features[name][:, 0]) for name, sign in signed]
    return signed[np.nan_to_num(aurocs).argmax()]


def format_metrics(metrics: Metrics) -> str:
    rows = [["score", "data", "rows", "positive", "AUROC", "95% interval", "output statistic", "calibration error"]]
    for result in metrics.results:
        rows.append(
            [
                result.score,
                result.data,
                str(result.rows),
                f"{result.positive_share:.0%}",
                format_figure(result.auroc),
                " to ".join(map(format_figure, result.auroc_interval or [None])),
                format_figure(result.output_statistic_auroc),
                f"{result.calibration_error:.3f}",
            ]
        )
    return "\n".join(
        [
            f"Trained on {metrics.training_images} images. Results on {metrics.held_out_images} held-out images:",
            format_table(rows),
            f"Content-free images with a mirage score over 0.5: {metrics.content_free_flagged:.0%}",
            f"Sparse drawings taken for content-free: {metrics.sparse_taken_for_content_free:.0%}",
            f"Answers that the mirage label leaves undecided: {metrics.undecided_share:.0%}",
        ]
    )
