"""Latency at half load with the default audit rate and without audits, under the same random arrivals."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np

from benchmarks.servers import Job, audit_counts, groundglass_client, predict_body
from groundglass.data.groups import read_dataset
from groundglass.settings import Settings

CALIBRATION_REQUESTS = 6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--requests", type=int, default=100)
    arguments = parser.parse_args()
    settings, arrivals = Settings(), np.empty(0)
    groups = read_dataset(arguments.data, 20 * arguments.requests).groups[: arguments.requests]
    bodies = [predict_body(Job(group.paths[0].read_bytes(), next(iter(group.questions)), 32)) for group in groups]
    for rate in (0, settings.audit_rate):
        with groundglass_client(settings, AUDIT_RATE=str(rate), IMAGE_CACHE_MB="0") as client:
            if not rate:
                alone = np.median([_ask(client, body)[0] for body in bodies[:CALIBRATION_REQUESTS]])
                gaps = np.random.default_rng(0).exponential(size=len(bodies))
                arrivals = np.cumsum(2 * alone * gaps / gaps.mean())
            started, sent = time.perf_counter(), []
            with ThreadPoolExecutor(settings.max_queue) as clients:
                for due, body in zip(arrivals, bodies, strict=True):
                    time.sleep(max(0, started + due - time.perf_counter()))
                    sent.append(clients.submit(_ask, client, body))
            seconds, backlogs = np.array([each.result() for each in sent]).T
            print(
                f"Audit rate {rate}: {len(sent)} requests in {arrivals[-1]:.0f} s; mean {seconds.mean():.2f} s, 95th "
                f"percentile {np.quantile(seconds, 0.95):.2f} s; most backlog {backlogs.max():.0f}; "
                f"{audit_counts(client)}"
            )


def _ask(client: httpx.Client, body: dict[str, object]) -> tuple[float, float]:
    started = time.perf_counter()
    client.post("/predict", json=body).raise_for_status()
    return time.perf_counter() - started, audit_counts(client)["backlog"]


if __name__ == "__main__":
    main()
