"""What orchestrators and Prometheus poll. These need no key, and hold no request's content."""

from fastapi import APIRouter, HTTPException, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from service.dependencies import Running
from service.problems import Problem

POLLED = ("/healthz", "/readyz", "/metrics")

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def healthz() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@router.get("/readyz", responses={503: {"model": Problem}})
async def readyz(service: Running) -> dict[str, str | None]:
    """The model and its probes are loaded, and an answer could be stored."""
    if not (monitor := service.monitor):
        raise HTTPException(503, "The model is not loaded yet.")
    service.recorder.require_room()
    return {"status": "ready", "model": monitor.settings.model, "probe_version": monitor.probe_version}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(service: Running) -> Response:
    """In Prometheus's text format."""
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
