"""Stores every record: in the database while it answers, and in the spool while it does not."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any
from uuid import UUID

from pydantic import BaseModel, ValidationError

from groundglass.errors import UnavailableError
from groundglass.records.connection import open_database
from groundglass.records.database import Database, Filters
from groundglass.records.record import Deletion, Entry, Record
from groundglass.records.spool import Spool, spool_full
from groundglass.settings import Settings

logger = logging.getLogger(__name__)

_WRITE_SECONDS, _READ_SECONDS = 2, 10
# How long replicas have to learn of a deletion, and how far their clocks and commits may lag.
_DELETIONS_KEPT, _DELETION_LAG = timedelta(days=7), timedelta(minutes=1)
_TIDY_EVERY = timedelta(hours=1)


class Recorder:
    def __init__(self, settings: Settings) -> None:
        self.spool = Spool(settings.records_dir / "spool", Entry, settings.spool_mb * 2**20)
        # Of spooled records: the write that failed may still have reached the database.
        self._deleted = Spool(settings.records_dir / "deleted", Deletion)
        self.database = Database(open_database(settings))
        self.database_up = True
        self._retention = timedelta(days=settings.retention_days)
        # Apart, so that slow readers cannot delay a write. Calls that hang use up these threads and no others.
        self._writers = ThreadPoolExecutor(4, "groundglass-write")
        self._readers = ThreadPoolExecutor(4, "groundglass-read")
        self._calls: set[Future[Any]] = set()
        self._deletions_read = datetime.now(UTC) - timedelta(seconds=settings.result_cache_seconds)
        self._deletions_known: set[UUID] = set()
        self._tidied = datetime.min.replace(tzinfo=UTC)
        self._damaged: set[UUID] = set()

    def require_room(self) -> None:
        if self.spool.full and not self.database_up:
            raise spool_full()

    async def add(self, entry: Entry) -> None:
        if self.database_up:
            try:
                await self._write(lambda: self.database.add(entry))
                return
            except UnavailableError as error:
                self._mark_down(error)
        await asyncio.to_thread(self.spool.add, entry.record.id, entry)

    async def get(self, record_id: UUID) -> Entry | None:
        if await asyncio.to_thread(self._deleted.get, record_id):
            return None
        spooled = await asyncio.to_thread(self.spool.get, record_id)
        return spooled or await self.read(lambda: self.database.get(record_id))

    async def page(self, filters: Filters, before: UUID | None, limit: int) -> list[Record]:
        return await self.read(lambda: self.database.page(filters, before, limit))

    async def delete(self, entry: Entry) -> Deletion:
        deletion = Deletion(
            record_id=entry.record.id, cache_key=entry.cache_key, image_hashes=entry.record.image_hashes
        )
        if deletion.record_id in self.spool.ids():
            await asyncio.to_thread(self._deleted.add, deletion.record_id, deletion)
        else:
            await self.read(lambda: self.database.delete(deletion))
        await asyncio.to_thread(self.spool.remove, deletion.record_id)
        return deletion

    async def catch_up(self) -> list[Deletion]:
        """Empty the spool and expire old records. Returns the deletions, by any replica, that are new to this one."""
        now = datetime.now(UTC)
        try:
            recent = await self.read(lambda: self.database.deletions_since(self._deletions_read - _DELETION_LAG))
            await self._empty(self._deleted, self.database.delete)
            await self._empty(self.spool, self.database.add)
            self._mark_up()
            await self.read(lambda: self.database.expire(self._retention))
            if now - self._tidied > _TIDY_EVERY:
                self._tidied = now
                await self.read(lambda: self.database.tidy(_DELETIONS_KEPT))
        except UnavailableError as error:
            self._mark_down(error)
            return []
        new = [deletion for key, deletion in recent.items() if key not in self._deletions_known]
        self._deletions_read, self._deletions_known = now, set(recent)
        return new

    def close(self) -> None:
        # A call that nobody awaits any more may still hold a connection, which the pool could not close.
        wait(self._calls.copy(), _WRITE_SECONDS)
        self.database.engine.dispose()

    async def _empty[M: BaseModel](self, spool: Spool[M], apply: Callable[[M], None]) -> None:
        for record_id in spool.ids():
            if record_id not in self._damaged:
                await self._write(partial(self._move, spool, record_id, apply))
                self._mark_up()

    def _move[M: BaseModel](self, spool: Spool[M], record_id: UUID, apply: Callable[[M], None]) -> None:
        try:
            if item := spool.get(record_id):
                apply(item)
        except ValidationError:
            self._damaged.add(record_id)
            logger.error("A file in the spool is damaged, and is left there.", extra={"record_id": str(record_id)})
        else:
            spool.remove(record_id)

    def _mark_up(self) -> None:
        if not self.database_up:
            logger.info("The database is back.")
        self.database_up = True

    def _mark_down(self, error: UnavailableError) -> None:
        if self.database_up:
            logger.error("%s Records go to the spool.", error)
        self.database_up = False

    async def _write[T](self, call: Callable[[], T]) -> T:
        return await self._within(_WRITE_SECONDS, self._writers, call)

    async def read[T](self, call: Callable[[], T]) -> T:
        return await self._within(_READ_SECONDS, self._readers, call)

    async def _within[T](self, seconds: float, threads: ThreadPoolExecutor, call: Callable[[], T]) -> T:
        self._calls.add(running := threads.submit(call))
        running.add_done_callback(self._calls.discard)
        with suppress(TimeoutError):
            return await asyncio.wait_for(asyncio.wrap_future(running), seconds)
        raise UnavailableError(f"The database did not answer within {seconds} seconds.")
