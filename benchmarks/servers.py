"""Groundglass and `transformers serve` as processes on loopback, each behind the same function."""

import base64
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx
from prometheus_client.parser import text_string_to_metric_families
from transformers.utils.hub import cached_file

from groundglass.engine.hardware import choose_device, choose_precision
from groundglass.probes.store import Store
from groundglass.prompts import Question
from groundglass.settings import Settings

_BIN = Path(sys.executable).parent


class Job(NamedTuple):
    image: bytes
    question: Question
    max_tokens: int


class Reply(NamedTuple):
    text: str
    cut_off: bool


Server = Callable[[Job], Reply]


@contextmanager
def groundglass_client(settings: Settings, database_url: str = "", **others: str) -> Iterator[httpx.Client]:
    """It keeps records as in use, but in a database of its own. No result is cached, and none audited."""
    with _probes_for(settings) as store:
        variables = {"MODEL_STORE": store, "DATABASE_URL": database_url or f"sqlite:///{store}/records.db"}
        variables |= {"RESULT_CACHE_SECONDS": "0", "RATE_LIMIT": "0", "API_KEYS": "", "ADMIN_KEYS": "", "REDIS_URL": ""}
        environment = {
            f"GROUNDGLASS_{name}": value for name, value in (variables | {"AUDIT_RATE": "0"} | others).items()
        }
        with _running([str(_BIN / "groundglass"), "serve"], "/readyz", **environment) as client:
            yield client


@contextmanager
def groundglass(settings: Settings) -> Iterator[Server]:
    with groundglass_client(settings) as client:

        def ask(job: Job) -> Reply:
            reply = client.post("/predict", json=predict_body(job)).raise_for_status().json()
            return Reply(reply["answer"], reply["finish_reason"] == "length")

        yield ask


def audit_counts(client: httpx.Client) -> dict[str, float]:
    """By outcome, and the `backlog`."""
    samples = (
        sample for family in text_string_to_metric_families(client.get("/metrics").text) for sample in family.samples
    )
    names = ("groundglass_audits_total", "groundglass_audit_backlog")
    return {sample.labels.get("outcome", "backlog"): sample.value for sample in samples if sample.name in names}


def predict_body(job: Job) -> dict[str, object]:
    asked = {"question": job.question.text, "options": job.question.options, "style": job.question.style}
    return {"image": data_url(job.image), "max_tokens": job.max_tokens, **asked}


@contextmanager
def _probes_for(settings: Settings) -> Iterator[str]:
    """No probes ship for tiles. Those for one tile cost the same, so they stand in; their scores are not read."""
    with TemporaryDirectory() as folder:
        store = Store(Path(folder))
        for bundle in map(store.load, store.serving_versions().values()) if settings.tiling else ():
            manifest = bundle.manifest
            preprocessing = manifest.target.preprocessing | {"tiling": True}
            changes = {"target": manifest.target.model_copy(update={"preprocessing": preprocessing})}
            version = f"{manifest.version}-tiled"
            store.publish(replace(bundle, manifest=manifest.model_copy(update=changes | {"version": version})))
            store.promote(version)
        yield folder


@contextmanager
def transformers_serve(settings: Settings) -> Iterator[Server]:
    """With the same weights and image tokens, in the fastest precision that it has on this hardware."""
    device = choose_device(settings.device)
    precision = choose_precision("auto", device)
    with _same_preprocessing(settings) as model:
        command = [str(_BIN / "transformers"), "serve", model, "--device", str(device), "--dtype", precision]
        with _running(command, "/health") as client:

            def ask(job: Job) -> Reply:
                image = {"type": "image_url", "image_url": {"url": data_url(job.image)}}
                message = {"role": "user", "content": [image, {"type": "text", "text": job.question.prompt}]}
                body = {"model": model, "messages": [message], "max_tokens": job.max_tokens, "temperature": 0}
                [choice] = client.post("/v1/chat/completions", json=body).raise_for_status().json()["choices"]
                return Reply(choice["message"]["content"].strip(), choice["finish_reason"] == "length")

            yield ask


@contextmanager
def _same_preprocessing(settings: Settings) -> Iterator[str]:
    """The peer takes no processor options, so it gets a folder of links with one file changed."""
    source = Path(str(cached_file(settings.model, "preprocessor_config.json", revision=settings.revision)))
    changes = {"do_image_splitting": settings.tiling, "do_resize": settings.tiling}
    with TemporaryDirectory() as folder:
        for path in source.parent.iterdir():
            if path != source:
                Path(folder, path.name).symlink_to(path.resolve())
        Path(folder, source.name).write_text(json.dumps(json.loads(source.read_text()) | changes))
        yield folder


@contextmanager
def _running(command: list[str], ready_path: str, **environment: str) -> Iterator[httpx.Client]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    process = subprocess.Popen(
        [*command, "--host", "127.0.0.1", "--port", str(port)],
        env=os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"} | environment,
        stdout=subprocess.DEVNULL,
    )
    with (
        process,
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}", timeout=900, trust_env=False, limits=httpx.Limits()
        ) as client,
    ):
        try:
            while not _answers(client, ready_path):
                if process.poll() is not None:
                    raise RuntimeError(f"{command[0]} exited with {process.returncode}.")
                time.sleep(0.2)
            yield client
        finally:
            process.terminate()


def _answers(client: httpx.Client, path: str) -> bool:
    with suppress(httpx.ConnectError):
        return client.get(path).is_success
    return False


def data_url(image: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(image).decode()}"
