"""Listens first and loads the model meanwhile, so that a slow download does not look like a dead process."""

import logging
import math
import threading
from concurrent.futures import Future

import uvicorn
from tqdm import tqdm

import groundglass
from groundglass.settings import Settings
from groundglass.threads import in_daemon_thread
from service.access import Access
from service.app import create_app
from service.logs import log_as_json

logger = logging.getLogger(__name__)


def serve(settings: Settings, host: str, port: int) -> None:
    """Run until a signal arrives, then finish the requests held. Raises whatever stopped the model from loading."""
    log_as_json()
    # Even a hidden progress bar would make a semaphore, which is reported as leaked when a signal ends the process.
    tqdm.set_lock(threading.RLock())
    Access(settings).check_listener(host)
    loading: Future[groundglass.Monitor] = Future()
    config = uvicorn.Config(
        create_app(settings, loading),
        host,
        port,
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=math.ceil(settings.timeout_seconds),
    )
    # Before loading, so that a taken port is reported at once.
    listener = config.bind_socket()
    server = uvicorn.Server(config)

    def report(loaded: Future[groundglass.Monitor]) -> None:
        if loaded.exception():
            server.should_exit = True
            return
        engine = loaded.result().engine
        logger.info("Ready: %s on %s in %s (%s).", settings.model, engine.device, engine.precision, engine.backend)

    in_daemon_thread(lambda: groundglass.Monitor(settings), loading).add_done_callback(report)
    server.run([listener])
    if loading.done():
        loading.result()
