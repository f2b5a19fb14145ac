"""The real command on a real socket."""

import os
import socket
import subprocess
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from groundglass import Monitor
from service.app import create_app

GROUNDGLASS = str(Path(sys.executable).with_name("groundglass"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def environment(**settings):
    return os.environ | {f"GROUNDGLASS_{name.upper()}": str(value) for name, value in settings.items()}


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@contextmanager
def running_service(stdout=subprocess.DEVNULL, variables=(), stderr=None, **settings):
    """The client has the service's `process`."""
    port = free_port()
    command = [GROUNDGLASS, "serve", "--port", str(port)]
    process = subprocess.Popen(command, env=environment(**settings) | dict(variables), stdout=stdout, stderr=stderr)
    with process, _client(port) as client:
        try:
            while not _ready(client):
                assert process.poll() is None, "The service exited."
                time.sleep(0.2)
            client.process = process
            yield client
        finally:
            process.terminate()


@contextmanager
def service_in_process(settings, monitor=None):
    """The same on a thread: quicker to start, and the client has the `service` and its `monitor` to look into."""
    loaded = Future()
    loaded.set_result(monitor or Monitor(settings))
    app = create_app(settings, loaded)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as thread:
        with _client(listener.getsockname()[1]) as client:
            running = thread.submit(server.run, [listener])
            client.service, client.monitor = app.state.service, loaded.result()
            try:
                yield client
            finally:
                server.should_exit = True
        running.result()


def _client(port):
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False)


def _ready(client):
    with suppress(httpx.ConnectError):
        return client.get("/readyz").is_success
    return False


def bearer(key):
    return {"Authorization": f"Bearer {key}"} if key else {}


def post(client, image, question="Is there a flower?", key=None, **fields):
    # The name and the type are wrong for most files on purpose.
    files = {"image": ("upload.jpg", image, "image/jpeg")}
    return client.post("/predict", files=files, data={"question": question, **fields}, headers=bearer(key))


def outcome(response):
    """The answer and both scores."""
    assert response.status_code == 200, response.text
    reply = response.json()
    return reply["answer"], reply["consistency_probability"], reply["mirage_score"]


def metric(response, name, **labels):
    """From a reply of `/metrics`: the sum of the series that have these labels."""
    samples = (sample for family in text_string_to_metric_families(response.text) for sample in family.samples)
    values = [
        each.value for each in samples if each.name == f"groundglass_{name}" and labels.items() <= each.labels.items()
    ]
    assert values, name
    return sum(values)
