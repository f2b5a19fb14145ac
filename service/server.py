"""Listens first and loads the model meanwhile, so that a slow download does not look like a dead process."""

import logging
from concurrent.futures import Future

import uvicorn

import groundglass
from groundglass.settings import Settings
from groundglass.threads import in_daemon_thread
from service.app import create_app


def serve(settings: Settings, host: str, port: int) -> None:
    """Run until a signal arrives. Raises whatever stopped the model or its probes from loading."""
    loading: Future[groundglass.Monitor]
    config = uvicorn.Config(lambda: create_app(settings, loading), host, port, factory=True)
    # Before loading, so that a taken port is reported at once.
    listener = config.bind_socket()
    server = uvicorn.Server(config)

    def report(loaded: "Future[groundglass.Monitor]") -> None:
        if loaded.exception():
            server.should_exit = True
            return
        engine, probes = loaded.result().engine, loaded.result().bundle.manifest.version
        logging.getLogger("uvicorn.error").info(
            "Ready: %s on %s in %s (%s), probes %s",
            settings.model,
            engine.device,
            engine.precision,
            engine.backend,
            probes,
        )

    loading = in_daemon_thread(lambda: groundglass.Monitor(settings))
    loading.add_done_callback(report)
    server.run([listener])
    if loading.done():
        loading.result()
