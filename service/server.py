"""Listens first and loads the model meanwhile, so that a slow download does not look like a dead process."""

import logging
import threading
from concurrent.futures import Future

import uvicorn

import groundglass
from groundglass.settings import Settings
from service.app import create_app


def serve(settings: Settings, host: str, port: int) -> None:
    """Run until a signal arrives. Raises whatever stopped the model or its probes from loading."""
    loading: Future[groundglass.Monitor] = Future()
    # So that a request which gives up waiting cannot cancel the load.
    loading.set_running_or_notify_cancel()
    server = uvicorn.Server(uvicorn.Config(create_app(settings, loading), host, port))
    listener = server.config.bind_socket()

    def load() -> None:
        try:
            monitor = groundglass.Monitor(settings)
        except Exception as error:
            loading.set_exception(error)
            server.should_exit = True
            return
        loading.set_result(monitor)
        engine, probes = monitor.engine, monitor.bundle.manifest.version
        logging.getLogger("uvicorn.error").info(
            "Ready: %s on %s in %s, probes %s", settings.model, engine.device, engine.precision, probes
        )

    threading.Thread(target=load, daemon=True).start()
    server.run([listener])
    if loading.done():
        loading.result()
