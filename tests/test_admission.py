"""A real server in this process, so that a test can hold the model in the middle of a step."""

import socket
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
import uvicorn

from groundglass import Monitor
from service.app import create_app
from tests.drawing import encode, shapes
from tests.serving import post

IMAGE = encode(shapes(0))


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def stalled_service(settings):
    """Yields a client, the futures that the engine was given, and the event that lets the model go on."""
    monitor, loaded, release, futures = Monitor(settings), Future(), threading.Event(), []
    loaded.set_result(monitor)
    submit = monitor.engine.submit
    monitor.engine.submit = lambda requests: futures.extend(submitted := submit(requests)) or submitted
    monitor.engine.family.model.get_decoder().norm.register_forward_hook(lambda *_: release.wait(30) and None)
    server = uvicorn.Server(uvicorn.Config(create_app(settings, loaded), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as thread:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.submit(server.run, [listener])
        try:
            with httpx.Client(base_url=url, timeout=30, trust_env=False) as client:
                yield client, futures, release
        finally:
            release.set()
            server.should_exit = True


def test_full_queue_answers_429_and_recovers(trained):
    settings = trained.model_copy(update={"max_queue": 2})
    with stalled_service(settings) as (client, futures, release), ThreadPoolExecutor(2) as pool:
        held = [pool.submit(post, client, IMAGE) for _ in range(2)]
        wait_until(lambda: len(futures) == 2)
        refused = post(client, IMAGE)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "2")
        release.set()
        assert [request.result().status_code for request in held] == [200, 200]
        assert post(client, IMAGE).status_code == 200


def test_deadline_answers_504_and_cancels_the_work(trained):
    with stalled_service(trained.model_copy(update={"timeout_seconds": 1})) as (client, futures, _):
        response = post(client, IMAGE)
        assert (response.status_code, "1 seconds" in response.json()["detail"]) == (504, True)
        wait_until(futures[0].cancelled)


def test_disconnect_cancels_the_work(trained):
    with stalled_service(trained) as (client, futures, _):
        client.timeout = 1
        with pytest.raises(httpx.ReadTimeout):
            post(client, IMAGE)
        wait_until(lambda: futures and futures[0].cancelled())
