"""The HTTP routes."""

import asyncio
from concurrent.futures import Future
from importlib.metadata import version
from typing import TYPE_CHECKING

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.requests import ClientDisconnect

from groundglass.errors import InputError, TooLargeError
from groundglass.prediction import Prediction
from groundglass.settings import Settings
from service.admission import Admission, while_connected
from service.metrics import Metrics
from service.schemas import Problem, read_request, request_body_schema

if TYPE_CHECKING:
    from groundglass.monitor import Monitor

_CLIENT_CLOSED_REQUEST = 499


def create_app(settings: Settings, loading: "Future[Monitor]") -> FastAPI:
    """The app answers health checks at once, and predictions as soon as `loading` is done."""
    app = FastAPI(
        title="Groundglass",
        summary="A vision-language model that says how far to trust each answer.",
        version=version("groundglass"),
    )
    metrics = Metrics()
    admission = Admission(settings.max_queue, settings.timeout_seconds)

    @app.exception_handler(InputError)
    async def refuse(_: Request, error: InputError) -> Response:
        detail = str(error).encode(errors="replace").decode()
        return JSONResponse({"detail": detail}, 413 if isinstance(error, TooLargeError) else 422)

    @app.exception_handler(ClientDisconnect)
    async def abandon(_: Request, __: ClientDisconnect) -> Response:
        return Response(status_code=_CLIENT_CLOSED_REQUEST)

    @app.post(
        "/predict",
        openapi_extra=request_body_schema(),
        responses={status: {"model": Problem} for status in (400, 413, 415, 422, 429, 504)},
    )
    async def predict(request: Request) -> Prediction:
        """Answer a question about an image, with a consistency probability and a mirage score."""
        async with admission.admit():
            body = await read_request(request)
            monitor = await asyncio.wrap_future(loading)
            work = monitor.predict_async(
                body.image, body.question, options=body.options, style=body.style, max_tokens=body.max_tokens
            )
            prediction = await while_connected(request, work)
        metrics.observe(prediction)
        return prediction

    @app.get("/healthz")
    async def healthz() -> dict[str, str]:
        """The process is alive."""
        return {"status": "ok"}

    @app.get("/readyz", responses={503: {"model": Problem}})
    async def readyz() -> dict[str, str]:
        """The model and its probes are loaded."""
        if not loading.done() or loading.exception():
            raise HTTPException(503, "The model is not loaded yet.")
        monitor = loading.result()
        return {"status": "ready", "model": monitor.settings.model, "probe_version": monitor.bundle.manifest.version}

    @app.get("/metrics", response_class=Response)
    async def scrape() -> Response:
        """Counters in Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return app
