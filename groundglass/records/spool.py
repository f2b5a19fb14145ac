"""What waits on disk for the database to come back, in one file for each record."""

import math
import threading
from contextlib import suppress
from pathlib import Path
from uuid import UUID

from pydantic import BaseModel

from groundglass.errors import UnavailableError
from groundglass.files import write_atomically


class Spool[M: BaseModel]:
    def __init__(self, folder: Path, model: type[M], max_bytes: float = math.inf) -> None:
        for private in (folder.parent, folder):
            private.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder, self._model, self._max_bytes = folder, model, max_bytes
        self._lock = threading.Lock()
        self._sizes: dict[UUID, int] = {}
        self.bytes = 0
        # Whether the last record did not fit. The next ones are then refused before the model runs.
        self.full = False
        for path in folder.glob("*.json"):
            # Another process on the same data folder may be emptying it.
            with suppress(FileNotFoundError):
                self._count(UUID(path.stem), path.stat().st_size)

    def ids(self) -> list[UUID]:
        with self._lock:
            return sorted(self._sizes)

    def add(self, record_id: UUID, item: M) -> None:
        data = item.model_dump_json().encode()
        with self._lock:
            self.full = self.bytes + len(data) > self._max_bytes
            if self.full:
                raise spool_full()
            try:
                write_atomically(self._path(record_id), data, private=True)
            except OSError as error:
                raise UnavailableError(f"Neither the database nor the spool takes records: {error.strerror}.") from None
            self._count(record_id, len(data))

    def get(self, record_id: UUID) -> M | None:
        try:
            return self._model.model_validate_json(self._path(record_id).read_bytes())
        except FileNotFoundError:
            return None

    def remove(self, record_id: UUID) -> None:
        with self._lock:
            self._path(record_id).unlink(missing_ok=True)
            if size := self._sizes.pop(record_id, 0):
                self.bytes, self.full = self.bytes - size, False

    def _count(self, record_id: UUID, size: int) -> None:
        self.bytes += size - self._sizes.get(record_id, 0)
        self._sizes[record_id] = size

    def _path(self, record_id: UUID) -> Path:
        return self._folder / f"{record_id}.json"


def spool_full() -> UnavailableError:
    return UnavailableError("The database is unavailable and the spool is full, so an answer could not be stored.")
