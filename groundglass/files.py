"""Writes that a reader never sees half of."""

import os
import secrets
from pathlib import Path


def write_atomically(path: Path, data: bytes, private: bool = False) -> None:
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        partial.touch(0o600 if private else 0o666)
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
