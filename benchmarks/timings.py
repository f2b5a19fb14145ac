"""Time every command and route, on small inputs and on large ones."""

import argparse
import csv
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from io import BytesIO
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import httpx
import openpyxl
import pyarrow
from PIL import Image
from pyarrow import parquet
from sklearn.datasets import load_sample_image

from benchmarks.servers import data_url, groundglass_client
from groundglass import Client, Settings
from groundglass.data.sources import Source

TABLE_ROWS = 100_000
# What is timed, how often, and the call.
Case = tuple[str, int, Callable[[], object]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=("tables", "routes", "commands"), default=["tables", "routes", "commands"]
    )
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        Path(folder, "a.jpg").write_bytes(_photograph((640, 480)))
        for part in arguments.only:
            for name, times, call in {"tables": _tables, "routes": _routes, "commands": _commands}[part](Path(folder)):
                print(f"{name}: {median(_seconds(call) for _ in range(times)):.3f} s", flush=True)


def _tables(folder: Path) -> Iterator[Case]:
    header = ["image", "question", "answer"]
    cells = [[f"{n // 4}.jpg", f"Is there a number {n} in the image?", "no"] for n in range(TABLE_ROWS)]
    objects = [dict(zip(header, row, strict=True)) for row in cells]
    with (folder / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *cells])
    (folder / "a.jsonl").write_text("\n".join(map(json.dumps, objects)))
    parquet.write_table(pyarrow.Table.from_pylist(objects), folder / "a.parquet")
    book = openpyxl.Workbook(write_only=True)
    list(map(book.create_sheet().append, [header, *cells]))
    book.save(folder / "a.xlsx")
    for suffix in ("csv", "jsonl", "parquet", "xlsx"):
        yield f"Reading {TABLE_ROWS:,} rows of {suffix}", 1, partial(list, Source.parse(folder / f"a.{suffix}").rows())


def _routes(_: Path) -> Iterator[Case]:
    small, large, started = _photograph((640, 480)), _photograph((8000, 6000)), perf_counter()
    with groundglass_client(Settings(), IMAGE_CACHE_MB="0") as http, Client(str(http.base_url)) as client:
        print(f"groundglass serve, until ready: {perf_counter() - started:.3f} s")
        ask, short = partial(client.predict, small), "Is there a boat in the image?"
        yield "/predict, the first", 1, partial(ask, short)
        yield "/predict", 3, partial(ask, short)
        yield "/predict, 48 megapixels", 3, partial(client.predict, large, short)
        yield "/predict, a question of 2,000 words", 1, partial(ask, "The lake is calm. " * 500 + short)
        yield "/predict, verify=full", 1, partial(ask, short, verify="full")
        content = [{"type": "image_url", "image_url": data_url(small)}, {"type": "text", "text": short}]
        yield (
            "/v1/chat/completions",
            3,
            partial(
                _call, http, "POST", "/v1/chat/completions", json={"messages": [{"role": "user", "content": content}]}
            ),
        )

        def long_answer() -> None:
            reply = ask("Write a story of 2,000 words about this place, in ten chapters.", style="free", max_tokens=512)
            print(f"(finish_reason: {reply.finish_reason})")

        yield "/predict, an answer of up to 512 tokens", 1, long_answer
        for name, image in (("/variants", small), ("/variants, 48 megapixels", large)):
            yield name, 3, partial(_call, http, "POST", "/variants", files={"image": image})
        record = next(client.records()).id
        for path in (
            "/",
            "/readyz",
            "/metrics",
            "/v1/models",
            "/probes",
            "/audits",
            "/predictions",
            "/predictions/rates",
            "/predictions/export",
        ):
            yield f"GET {path}", 5, partial(_call, http, "GET", path)
        yield "GET /predictions/{id}", 5, partial(client.record, record)
        yield "PUT /predictions/{id}/feedback", 5, partial(client.feedback, record, True)
        yield "DELETE /predictions/{id}", 1, partial(client.delete, record)


def _commands(folder: Path) -> Iterator[Case]:
    (folder / "one.csv").write_text("image,question\na.jpg,Is there a boat?")
    environment = os.environ | {"GROUNDGLASS_DATABASE_URL": f"sqlite:///{folder}/records.db"}

    def run(*command: str, **variables: str) -> Callable[[], object]:
        whole = [Path(sys.executable).with_name(command[0]), *command[1:]]
        return partial(subprocess.run, whole, cwd=folder, env=environment | variables, check=True, capture_output=True)

    ask = ("groundglass", "ask", "a.jpg", "Is there a boat?")
    yield "groundglass --help", 5, run("groundglass", "--help")
    yield "python -m training.build --help", 3, run("python", "-m", "training.build", "--help")
    yield "groundglass probes list", 3, run("groundglass", "probes", "list")
    yield "groundglass ask", 1, run(*ask)
    yield "groundglass ask, with an empty data folder", 1, run(*ask, GROUNDGLASS_DATA_DIR=str(folder / "data"))
    yield "groundglass score, one row", 1, run("groundglass", "score", "one.csv")
    yield "python -m training.build, too few audits", 1, run("python", "-m", "training.build")


def _call(http: httpx.Client, method: str, path: str, **request: object) -> None:
    http.request(method, path, **request).raise_for_status()  # type: ignore[arg-type]


def _photograph(size: tuple[int, int]) -> bytes:
    file = BytesIO()
    Image.fromarray(load_sample_image("china.jpg")).resize(size).save(file, "JPEG", quality=92)
    return file.getvalue()


def _seconds(call: Callable[[], object]) -> float:
    started = perf_counter()
    call()
    return perf_counter() - started


if __name__ == "__main__":
    main()
