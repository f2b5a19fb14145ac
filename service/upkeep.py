"""What a replica does between requests: take up new probes, empty the spool, follow deletions, and audit."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from groundglass.errors import BundleError
from service.answering import Service

logger = logging.getLogger(__name__)

_EVERY_SECONDS = 1


class Upkeep:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._version: str | None = None
        self._probe_problem = ""
        self._reloading = asyncio.Lock()
        stale = "1 while the promoted bundle cannot be loaded, so that an older one serves."
        service.metrics.gauge("probes_reload_failed", stale, lambda: bool(self._probe_problem))

    async def run(self) -> None:
        """Apart, so that a database that hangs does not hold up a rollback."""
        await asyncio.gather(*map(_repeat, (self.reload_probes, self._follow_records, self._audit, self._measure)))

    async def reload_probes(self) -> None:
        if not (monitor := self._service.monitor):
            return
        try:
            async with self._reloading:
                await asyncio.to_thread(monitor.reload_probes)
            self._probe_problem = ""
        except BundleError as error:
            if str(error) != self._probe_problem:
                logger.error("Probes %s go on serving. %s", monitor.probe_version, error)
            self._probe_problem = str(error)
        if (version := monitor.probe_version or "none") != self._version:
            self._version = version
            self._service.metrics.probes.info({"version": version, "model": monitor.settings.model})
            logger.info("Probes %s serve.", version)

    async def _follow_records(self) -> None:
        await self._service.forget(*await self._service.recorder.catch_up())

    async def _audit(self) -> None:
        if monitor := self._service.monitor:
            await self._service.auditor.work(monitor)

    async def _measure(self) -> None:
        if monitor := self._service.monitor:
            await self._service.auditor.update_metrics(monitor)


async def _repeat(chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await chore()
        except Exception:
            logger.exception("Upkeep failed, and will be tried again.")
        await asyncio.sleep(_EVERY_SECONDS)
