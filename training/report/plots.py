"""The report's plots. Each draws on the canvas that it is given."""

from collections.abc import Callable, Mapping
from functools import cache
from io import BytesIO
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure as Canvas

from groundglass.probes.measures import Column, reliability_bins
from groundglass.probes.metrics import Figure, Verified
from training.report.sections import Grid

# Okabe and Ito's, which people with colour blindness can tell apart.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
_STYLE: Any = {
    "axes.prop_cycle": matplotlib.cycler(color=_COLOURS),  # type: ignore[attr-defined]
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "font.size": 9,
    # A file's name is text, whatever its dollar signs.
    "text.parse_math": False,
}


@cache
def as_png(plot: Callable[[Canvas], None]) -> bytes:
    with matplotlib.rc_context(_STYLE):
        canvas, file = Canvas((8, 3.6), layout="constrained"), BytesIO()
        plot(canvas)
        canvas.savefig(file, format="png", dpi=120, metadata={"Software": None})
    return file.getvalue()


def dots(grid: Grid, measure: str, canvas: Canvas) -> None:
    """A line for each row, and a dot with its interval for each column."""
    canvas.set_figheight(1 + len(grid.rows) * max(0.3, 0.07 * len(grid.columns)))
    axes = canvas.subplots()
    for index, (name, (values, errors)) in enumerate(_series(grid).items()):
        offset = 0.7 * (index + 0.5) / len(grid.columns) - 0.35
        axes.errorbar(
            values, np.arange(len(values)) + offset, xerr=errors, fmt="o", markersize=4, linewidth=0.8, label=name
        )
    axes.set_yticks(range(len(grid.rows)), list(grid.rows))
    axes.axvline(0.5, color="grey", linewidth=0.8, linestyle=":")
    axes.set(xlabel=measure, ylim=(len(grid.rows) - 0.5, -0.5))
    canvas.legend(loc="outside right upper")


def lines(grid: Grid, across: str, measure: str, canvas: Canvas) -> None:
    """The rows' names are numbers."""
    axes, x = canvas.subplots(), [float(name.rstrip("%")) for name in grid.rows]
    for name, (values, errors) in _series(grid).items():
        [line] = axes.plot(x, values, marker=".", label=name)
        axes.fill_between(x, values - errors[0], values + errors[1], color=line.get_color(), alpha=0.08, linewidth=0)
    axes.set(xlabel=across, ylabel=measure)
    canvas.legend(loc="outside right upper")


def projections(points: Mapping[str, tuple[Column, Column]], canvas: Canvas) -> None:
    canvas.set_figheight(2.8)
    for axes, (name, (xy, labels)) in zip(
        canvas.subplots(1, len(points), squeeze=False)[0], points.items(), strict=True
    ):
        for value, kind in ((1, "consistent"), (0, "inconsistent")):
            axes.scatter(*xy[labels == value].T, s=7, alpha=0.6, linewidths=0, label=kind)
        axes.set(title=name, xticks=[], yticks=[])
    canvas.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)


def reliability(scores: Mapping[str, tuple[Column, Column]], canvas: Canvas) -> None:
    """A dot's area is its share of the answers."""
    for axes, (name, (y, p)) in zip(canvas.subplots(1, len(scores), squeeze=False)[0], scores.items(), strict=True):
        predicted, observed, rows = np.reshape(reliability_bins(y, p), (-1, 3)).T
        axes.plot([0, 1], [0, 1], color="grey", linewidth=0.8, linestyle=":")
        axes.scatter(predicted, observed, 10 + 500 * rows / rows.sum())
        axes.set(title=name, xlabel="Predicted", ylabel="Observed", aspect=1)


def quality_against_cost(points: list[Verified], canvas: Canvas) -> None:
    axes = canvas.subplots()
    values, errors = _with_errors([point.auroc for point in points])
    axes.errorbar([point.passes for point in points], values, errors, marker="o", capsize=2)
    for point, value in zip(points, values, strict=True):
        if point.method in ("none", "auto"):
            axes.annotate(f"verify={point.method}", (point.passes, value), (6, -12), textcoords="offset points")
    axes.set(xlabel="Mean cost, in passes", ylabel="Consistency AUROC")


def _series(grid: Grid) -> dict[str, tuple[Column, Column]]:
    return {name: _with_errors([row[at] for row in grid.rows.values()]) for at, name in enumerate(grid.columns)}


def _with_errors(cells: list[Any]) -> tuple[Column, Column]:
    known = [cell if isinstance(cell, Figure) else Figure(value=None, interval=None) for cell in cells]
    values, low, high = np.array([(each.value, *(each.interval or (None, None))) for each in known], float).T
    return values, np.array([values - low, high - values]).clip(0)
