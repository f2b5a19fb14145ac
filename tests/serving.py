"""The real command on a real socket."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

GROUNDGLASS = str(Path(sys.executable).with_name("groundglass"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def environment(**settings):
    return os.environ | {f"GROUNDGLASS_{name.upper()}": str(value) for name, value in settings.items()}


@contextmanager
def running_service(**settings):
    port = free_port()
    process = subprocess.Popen([GROUNDGLASS, "serve", "--port", str(port)], env=environment(**settings))
    with process, httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False) as client:
        try:
            while not _ready(client):
                assert process.poll() is None, "The service exited."
                time.sleep(0.2)
            yield client
        finally:
            process.terminate()


def _ready(client):
    with suppress(httpx.ConnectError):
        return client.get("/readyz").is_success
    return False


def post(client, image, question="Is there a flower?", **fields):
    # The name and the type are wrong for most files on purpose.
    files = {"image": ("upload.jpg", image, "image/jpeg")}
    return client.post("/predict", files=files, data={"question": question, **fields})


def outcome(response):
    """The answer and both scores."""
    assert response.status_code == 200, response.text
    reply = response.json()
    return reply["answer"], reply["consistency_probability"], reply["mirage_score"]
