"""From a row's image cell to a file. Embedded images wait on disk, so that no table has to fit in memory."""

import atexit
import hashlib
import re
import shutil
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from groundglass.data.fields import as_text
from groundglass.data.schemas import AnyOf
from groundglass.errors import InputError
from groundglass.files import Location
from groundglass.images.decode import decode_base64, read_file

# A `data:` URL, more text without a dot than a path would have, or the start of a PNG.
_BASE64 = re.compile(r"data:|[\w+/=\s-]{256,}$|iVBORw0KGgo")
_WINDOWS_ROOT = re.compile(r"[A-Za-z]:/|//")


class ImageFiles:
    def __init__(self, folder: Location) -> None:
        self._folder = folder

    def use_own_folder(self) -> Path:
        self._folder = folder = Path(tempfile.mkdtemp(dir=_scratch()))
        return folder

    def find(self, cell: object) -> Location:
        if isinstance(cell, dict):
            cell = cell.get("bytes") or cell.get("path")
        if isinstance(cell, Path):
            return cell
        if isinstance(cell, AnyOf):
            return self._first_found(cell.names)
        if isinstance(cell, bytes):
            return _keep(cell)
        if not (text := as_text(cell)):
            raise InputError("An image is neither a path nor a file's bytes.")
        if _BASE64.match(text):
            return _keep(decode_base64(text))
        if "://" in text:
            raise InputError("URLs in a table are not fetched. Give paths, and their folder or bucket as --images.")
        # Explorer's "Copy as path" adds the quotes.
        path = text.strip('"').replace("\\", "/")
        if not _WINDOWS_ROOT.match(path):
            return self._folder / path
        # From another machine: as much of its end as the folder has.
        parts = path.lstrip("/").split("/")
        return self._first_found([path, *("/".join(parts[start:]) for start in range(1, len(parts)))])

    def _first_found(self, names: Sequence[str]) -> Location:
        paths = (self._folder / name for name in names)
        return next((path for path in paths if path.is_file()), self._folder / names[0])


def read_files(paths: Sequence[Location]) -> list[bytes] | InputError:
    """The error is returned, so that it can travel to wherever the rows are worked on."""
    try:
        return list(map(read_file, paths))
    except InputError as error:
        return error


def shown(path: Location) -> str:
    return f"embedded:{path.name[:16]}" if path.parent.name.startswith("groundglass-images-") else str(path)


def _keep(data: bytes) -> Path:
    path = _scratch() / hashlib.sha256(data).hexdigest()
    if not path.exists():
        path.write_bytes(data)
    return path


@cache
def _scratch() -> Path:
    folder = tempfile.mkdtemp(prefix="groundglass-images-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
