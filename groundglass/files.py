"""Locations on disk or behind fsspec, and writes that a reader never sees half of."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from upath import UPath

from groundglass.errors import DataError

Location = Path | UPath


def locate(text: str | Location) -> Location:
    """A path, or a URL such as `s3://bucket/folder`."""
    if not isinstance(text, str):
        return text
    if "://" not in text:
        return Path(text).expanduser()
    try:
        location = UPath(text)
        # Now, so that a missing driver is reported before any work.
        location.fs  # noqa: B018
    except (ImportError, ValueError) as error:
        raise DataError(f"Cannot open {text.partition('://')[0]}:// locations: {error}") from None
    return location


@contextmanager
def writing_atomically(path: Location, private: bool = False) -> Iterator[IO[bytes]]:
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        if isinstance(partial, Path):
            partial.touch(0o600 if private else 0o666)
        with partial.open("wb") as file:
            yield file
            if isinstance(partial, Path):
                file.flush()
                os.fsync(file.fileno())
        if isinstance(partial, Path):
            partial.replace(os.fspath(path))  # type: ignore[arg-type]
        else:
            partial.rename(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Location, data: bytes, private: bool = False) -> None:
    with writing_atomically(path, private) as file:
        file.write(data)
