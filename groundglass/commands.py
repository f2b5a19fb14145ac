"""What the commands share: how they print, and how they end when they cannot finish."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from groundglass.errors import GroundglassError


@contextmanager
def exit_on_error(interrupted: str = "Interrupted.") -> Iterator[None]:
    """A message instead of a traceback, for whatever the user can put right."""
    try:
        yield
    except (GroundglassError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print(interrupted, file=sys.stderr)
        sys.exit(130)


def format_table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def format_figure(value: float | None, form: str = ".2f") -> str:
    return "n/a" if value is None else format(value, form)
