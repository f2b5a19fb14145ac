"""Offer the service ten times what it can answer, and follow its refusals and its memory."""

import argparse
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil

from benchmarks.servers import Job, groundglass_client, predict_body
from groundglass.data.groups import read_dataset
from groundglass.prompts import DEFAULT_MAX_TOKENS
from groundglass.settings import Settings

FACTOR, CALIBRATION_REQUESTS, READINGS = 10, 8, 6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=120)
    arguments = parser.parse_args()
    settings = Settings()
    # More images than the image cache holds, so that each is new.
    bodies = cycle(
        predict_body(Job(group.paths[0].read_bytes(), next(iter(group.questions)), DEFAULT_MAX_TOKENS["short"]))
        for group in read_dataset(arguments.data, 2000).groups
    )
    seconds: dict[int, list[float]] = defaultdict(list)

    def ask(body: dict[str, object]) -> None:
        started = time.perf_counter()
        status = client.post("/predict", json=body).status_code
        seconds[status].append(time.perf_counter() - started)

    with groundglass_client(settings) as client, ThreadPoolExecutor(2 * settings.max_queue) as clients:
        [server] = psutil.Process().children()
        list(clients.map(ask, islice(bodies, CALIBRATION_REQUESTS)))
        rate = FACTOR * CALIBRATION_REQUESTS / max(seconds.pop(200))
        print(f"Offering {rate:.1f} requests a second")
        started, total, sent = time.perf_counter(), int(rate * arguments.seconds), []
        for number in range(1, total + 1):
            time.sleep(max(0, started + number / rate - time.perf_counter()))
            sent.append(clients.submit(ask, next(bodies)))
            if number % (total // READINGS) == 0:
                print(f"{number / rate:.0f} s: {server.memory_info().rss / 1e9:.2f} GB")
        for request in sent:
            request.result()
    for status, spent in sorted(seconds.items()):
        median, slow = 1000 * np.quantile(spent, [0.5, 0.99])
        print(f"{status}: {len(spent)} requests, median {median:.0f} ms, 99th percentile {slow:.0f} ms")


if __name__ == "__main__":
    main()
