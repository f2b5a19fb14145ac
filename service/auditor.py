"""Labels a sample of the requests while the model has nothing else to do, and keeps the metrics on them current."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING
from uuid import UUID

from groundglass.conversation import Job
from groundglass.errors import UnavailableError
from groundglass.records.audits import CLAIM_SECONDS, Audit, Audits
from groundglass.records.record import Entry, Waiting
from groundglass.records.recorder import Recorder
from groundglass.settings import Settings
from service.audit_metrics import AuditMetrics
from service.audit_queue import MemoryQueue, Sampler, StoredQueue
from service.metrics import Metrics

if TYPE_CHECKING:
    from groundglass.monitor import Monitor, Prepared

logger = logging.getLogger(__name__)

# The newest audits that the metrics are computed from, and how often other replicas' are looked for.
WINDOW, _REREAD_SECONDS = 1000, 10


class Auditor:
    def __init__(self, settings: Settings, recorder: Recorder, metrics: Metrics) -> None:
        self._settings, self._recorder, self._counts = settings, recorder, metrics
        self.audits = Audits(recorder.database)
        self._sampler = Sampler(settings.audit_rate)
        shared, memory = settings.records == "images", settings.audit_memory_mb * 2**20
        self._queue = StoredQueue(recorder, self.audits) if shared else MemoryQueue(recorder, memory)
        self._metrics = AuditMetrics(settings.risk)
        self._read: tuple[float, str | None, list[Audit]] = (0, None, [])
        metrics.registry.register(self._metrics)
        metrics.gauge("audit_backlog", "Audits that wait or run.", lambda: self._queue.backlog)

    def samples(self, job: Job) -> bool:
        return job.repeatable and self._sampler.draw()

    async def store(self, entry: Entry, prepared: Prepared, target: str) -> None:
        """Stores the record, and queues its audit if it has one. An audit never starts before its record exists."""
        record = entry.record
        request = Waiting(record.id, record.app, record.image_key, prepared.job.conversation.question, prepared.pngs)
        if not prepared.job.audited:
            await self._recorder.add(entry)
        elif not await self._queue.add(request, entry, target):
            self._counts.count_audit(record.app, "dropped")

    async def forget(self, ids: Sequence[UUID]) -> None:
        await self._queue.forget(ids)

    async def work(self, monitor: Monitor) -> None:
        """Until none is left."""
        with suppress(UnavailableError):
            while self._recorder.database_up and (requests := await self._queue.take(monitor.target.key)):
                await self._audit(monitor, requests)
                self._read = (0, *self._read[1:])

    async def update_metrics(self, monitor: Monitor) -> None:
        when, version, audits = self._read
        if self._recorder.database_up and (
            time.monotonic() > when + _REREAD_SECONDS or version != monitor.probe_version
        ):
            with suppress(UnavailableError):
                newest = await self._recorder.read(lambda: self.audits.newest(monitor.target.key, WINDOW))
                self._read = (time.monotonic(), monitor.probe_version, newest)
                if (version, audits) != self._read[1:]:
                    await asyncio.to_thread(self._metrics.update, newest, monitor.probe_version)

    async def _audit(self, monitor: Monitor, requests: list[Waiting]) -> None:
        from groundglass.audit import auditing

        ids, stored = [request.id for request in requests], set()
        outcome = "dropped"
        labelling = asyncio.create_task(monitor.engine.run_async(auditing(monitor, requests), background=True))
        try:
            while not (await asyncio.wait([labelling], timeout=CLAIM_SECONDS / 3))[0]:
                await self._queue.hold(ids, CLAIM_SECONDS)
            for audit, lesson in labelling.result():
                # Features are derived from the content, so they go where it may not be kept.
                kept = None if self._settings.records == "scores" else lesson
                if await self._recorder.read(partial(self.audits.finish, monitor.target.key, audit, kept)):
                    stored.add(audit.id)
                    self._counts.count_audit(audit.app, "finished")
        except UnavailableError:
            # They stay in the queue.
            raise
        except asyncio.CancelledError:
            with suppress(UnavailableError):
                await self._queue.hold(ids, 0)
            raise
        except Exception:
            logger.exception("An audit failed.")
            outcome = "failed"
        finally:
            labelling.cancel()
        await self._queue.remove(ids)
        for request in requests:
            if request.id not in stored:
                self._counts.count_audit(request.app, outcome)
