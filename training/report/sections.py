"""What an analysis returns: tables, a plot, and whether the paper's finding holds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from groundglass.probes.card import with_interval
from groundglass.probes.measures import Column, figure
from groundglass.probes.metrics import Figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

HOLDS, FAILS, UNCLEAR = "holds", "does not hold", "unclear"


@dataclass(frozen=True)
class Grid:
    caption: str
    columns: Sequence[str]
    rows: Mapping[str, Sequence[Figure | str]]
    form: str = ".3f"
    # The paper's own figures, which are for other models and data.
    published: bool = False

    @classmethod
    def of(cls, caption: str, measured: Mapping[str, Mapping[str, Column]], form: str = ".3f") -> Grid:
        """From measures of `Resamples`, by row and column."""
        columns = list(dict.fromkeys(column for row in measured.values() for column in row))
        rows = {name: [figure(row[each]) if each in row else "" for each in columns] for name, row in measured.items()}
        return cls(caption, columns, rows, form)

    def shown(self, cell: Figure | str) -> tuple[str, str]:
        """The value, and its interval."""
        if isinstance(cell, str):
            return cell, ""
        value, _, interval = with_interval(cell, self.form).partition(" ")
        return value, interval.strip("()")


class Finding(NamedTuple):
    claim: str
    verdict: str
    evidence: str

    @classmethod
    def above(cls, claim: str, measure: str, values: Column, bound: float = 0) -> Finding:
        """It holds if the whole interval is above the bound, and fails if all of it is below."""
        return cls._judged(claim, measure, values, bound, "over")

    @classmethod
    def below(cls, claim: str, measure: str, values: Column, bound: float) -> Finding:
        return cls._judged(claim, measure, values, bound, "under")

    @classmethod
    def _judged(cls, claim: str, measure: str, values: Column, bound: float, side: str) -> Finding:
        found = figure(values)
        if not found.interval:
            return cls(claim, UNCLEAR, "Too few answers of one class.")
        lies = "over" if found.interval[0] > bound else "under" if found.interval[1] < bound else None
        verdict = UNCLEAR if not lies else HOLDS if lies == side else FAILS
        return cls(claim, verdict, f"{measure}: {with_interval(found, '.3f')}. The claim needs {side} {bound:g}.")


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    grids: list[Grid] = field(default_factory=list)
    plot: Callable[[Canvas], None] | None = None
    findings: list[Finding] = field(default_factory=list)

    @property
    def anchor(self) -> str:
        return "-".join("".join(c if c.isalnum() else " " for c in self.title.lower()).split())
