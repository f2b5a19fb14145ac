"""What the commands share: how they print, and how they end when they cannot finish."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from groundglass.errors import GroundglassError

SKIPPED_SHOWN = 20


@contextmanager
def exit_on_error(interrupted: str = "Interrupted.") -> Iterator[None]:
    """A message instead of a traceback, for whatever the user can put right."""
    try:
        yield
    except GroundglassError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        # Object stores say no more than "Forbidden".
        sys.exit(f"error: {error}" if error.errno else f"error: {type(error).__name__}: {error}")
    except KeyboardInterrupt:
        print(interrupted, file=sys.stderr)
        sys.exit(130)


def report_unusable(first: list[str], count: int) -> None:
    if count:
        more = [f"and {count - SKIPPED_SHOWN} more"] if count > SKIPPED_SHOWN else []
        print(f"Rows that cannot be used: {count}", *first[:SKIPPED_SHOWN], *more, sep="\n  ", file=sys.stderr)


def format_table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def format_figure(value: float | None, form: str = ".2f") -> str:
    return "n/a" if value is None else format(value, form)
