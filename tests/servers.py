"""Throwaway servers on loopback. A test that needs one is skipped where it is not installed, except in CI."""

import os
import shutil
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psycopg
import pytest
import redis
from playwright.sync_api import sync_playwright

from tests.serving import free_port, wait_until


def program(*names):
    places = os.pathsep.join([os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))])
    if found := next(filter(None, (shutil.which(name, path=places) for name in names)), None):
        return found
    return (pytest.fail if os.environ.get("REQUIRE_SERVERS") else pytest.skip)(f"{names[0]} is not installed")


class Server:
    """Can be stopped and started again on the same port."""

    def __init__(self, command, ready, url, stop_signal=signal.SIGTERM, **options):
        self.url = url
        self._command, self._ready, self._stop_signal, self._options = command, ready, stop_signal, options
        self.process = None

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(list(map(str, self._command)), **quiet, **self._options)
        wait_until(self._answers)
        return self

    def stop(self):
        self.process.send_signal(self._stop_signal)
        self.process.wait(30)

    __enter__ = start

    def __exit__(self, *_):
        self.stop()

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def _answers(self):
        assert self.process.poll() is None, f"{self._command[0]} exited."
        try:
            return self._ready()
        except Exception:
            return False


@contextmanager
def postgresql():
    # It refuses to run as root, and another user cannot enter pytest's folders.
    owner = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        if owner:
            shutil.chown(folder, "nobody")
        setup = [program("initdb"), "-D", folder, "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(setup, check=True, capture_output=True, **owner)
        port = free_port()
        url = f"postgresql://test@127.0.0.1:{port}"
        command = [program("postgres"), "-D", folder, "-h", "127.0.0.1", "-p", port, "-k", ""]
        with Server(
            command, lambda: not psycopg.connect(f"{url}/postgres").close(), url, signal.SIGINT, **owner
        ) as server:
            yield server


def new_database(server):
    name = f"test_{os.urandom(4).hex()}"
    with psycopg.connect(f"{server.url}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server.url}/{name}"


def redis_server(folder):
    port = free_port()

    def ready():
        with redis.Redis("127.0.0.1", port, retry=None) as client:
            return client.ping()

    # It saves when it stops, so that what it held is still there when it is back.
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--dir", folder, "--save", "3600 1"]
    return Server(command, ready, f"redis://127.0.0.1:{port}")


@contextmanager
def local_site(respond):
    """`respond(path, body)` gives the status, headers and body of each reply."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = respond(self.path, self.rfile.read(int(self.headers.get("content-length", 0))))
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, ThreadPoolExecutor(1) as thread:
        thread.submit(server.serve_forever, 0.05)
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def browser_page(**options):
    """A page in headless Chromium. It has the URLs `requested`, and any script error or dialog fails the test."""
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    quiet.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium", "chromium-browser"), args=quiet)
        page, errors = browser.new_page(**options), []
        page.requested = []
        page.on("request", lambda request: page.requested.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on(
            "dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else errors.append(dialog.dismiss())
        )
        yield page
        browser.close()
    assert not errors
