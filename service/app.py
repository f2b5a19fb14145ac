"""Puts the service together."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import TYPE_CHECKING

from fastapi import FastAPI

from groundglass.settings import Settings
from service import problems
from service.answering import Service
from service.envelope import Envelope
from service.routes import audits, chat, console, health, predict, probes, records
from service.upkeep import Upkeep

if TYPE_CHECKING:
    from groundglass.monitor import Monitor


def create_app(settings: Settings, loading: Future[Monitor]) -> FastAPI:
    """The app answers health checks at once, and predictions as soon as `loading` is done."""
    service = Service(settings, loading)
    upkeep = Upkeep(service)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        chores = asyncio.create_task(upkeep.run())
        yield
        chores.cancel()
        # An audit that was running hands its claim back.
        await asyncio.wait([chores])
        # A replica that is being replaced may never see its spool again.
        await service.recorder.catch_up()
        await service.shared.close()
        service.recorder.close()

    app = FastAPI(
        title="Groundglass",
        summary="A vision-language model that says how far to trust each answer.",
        version=version("groundglass"),
        lifespan=lifespan,
        redoc_url=None,
        # Traces go out only where OTEL_EXPORTER_OTLP_ENDPOINT is set. FastAPI's own logs would quote requests.
        telemetry={
            "auto_configure": True,
            "metrics": False,
            "logs": False,
            "exclude": lambda scope: scope.get("path") in health.POLLED,
        },
    )
    app.state.service, app.state.upkeep = service, upkeep
    app.add_middleware(Envelope, access=service.access)
    for error in problems.EXPECTED:
        app.add_exception_handler(error, problems.respond)
    for routes in (predict, chat, records, audits, probes, console, health):
        app.include_router(routes.router)
    return app
