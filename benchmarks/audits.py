"""Latency at half load with the default audit rate and without audits, under the same random arrivals."""

import argparse
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import psutil

from benchmarks.servers import Job, audit_counts, groundglass_client, predict_body
from groundglass.data.groups import read_dataset
from groundglass.probes.card import with_interval
from groundglass.probes.measures import figure
from groundglass.settings import Settings

WARM_UP_REQUESTS, BLOCK = 24, 10
Body = dict[str, object]


class Arm:
    """A server that is suspended between its turns, so its audits neither slow the other nor get free time."""

    def __init__(self, stack: ExitStack, rate: float) -> None:
        others, self.rate = set(psutil.Process().children()), rate
        self._client = stack.enter_context(groundglass_client(Settings(), AUDIT_RATE=str(rate), IMAGE_CACHE_MB="0"))
        # An idle connection would time out while its server is suspended.
        self._client.headers["Connection"] = "close"
        [self._process] = set(psutil.Process().children()) - others
        self._process.suspend()
        stack.callback(self._process.resume)
        self.counts: dict[str, float] = {}

    def send(self, bodies: Sequence[Body], gaps: np.ndarray) -> list[tuple[float, float]]:
        """For each, its seconds and the backlog after it."""
        self._process.resume()
        started, sent = time.perf_counter(), []
        with ThreadPoolExecutor(len(bodies)) as clients:
            for due, body in zip(np.cumsum(gaps), bodies, strict=True):
                time.sleep(max(0, started + due - time.perf_counter()))
                sent.append(clients.submit(self._ask, body))
        self._process.suspend()
        return [each.result() for each in sent]

    def _ask(self, body: Body) -> tuple[float, float]:
        started = time.perf_counter()
        self._client.post("/predict", json=body).raise_for_status()
        seconds, self.counts = time.perf_counter() - started, audit_counts(self._client)
        return seconds, self.counts["backlog"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--requests", type=int, default=100)
    arguments = parser.parse_args()
    count = BLOCK * (arguments.requests // BLOCK) + WARM_UP_REQUESTS
    groups = read_dataset(arguments.data, 20 * count).groups[:count]
    bodies = [predict_body(Job(group.paths[0].read_bytes(), next(iter(group.questions)), 32)) for group in groups]
    warm_up, bodies = bodies[:WARM_UP_REQUESTS], bodies[WARM_UP_REQUESTS:]
    with ExitStack() as stack:
        plain, audited = arms = [Arm(stack, rate) for rate in (0, Settings().audit_rate)]
        lone = np.array([[arm.send([body], np.zeros(1))[0][0] for arm in arms] for body in warm_up])
        alone = lone[WARM_UP_REQUESTS // 4 :].mean()
        gaps = np.random.default_rng(0).exponential(size=len(bodies))
        gaps *= 2 * alone / gaps.mean()
        measured: dict[Arm, list[tuple[float, float]]] = {arm: [] for arm in arms}
        # In turns, because at half load a queue magnifies any drift in the machine's speed.
        for start in range(0, len(bodies), BLOCK):
            for arm in arms:
                measured[arm] += arm.send(bodies[start : start + BLOCK], gaps[start : start + BLOCK])
            arms.reverse()
    (without, _), (with_audits, backlogs) = (np.array(measured[arm]).T for arm in (plain, audited))
    print(f"{len(bodies)} requests in {gaps.sum():.0f} s; most backlog {backlogs.max():.0f}; {audited.counts}")
    for name, rows in {"All": backlogs >= 0, "While an audit waits or runs": backlogs > 0}.items():
        for arm, seconds in ((plain, without[rows]), (audited, with_audits[rows])) if rows.any() else ():
            figures = f"mean {seconds.mean():.3f} s, 95th percentile {np.quantile(seconds, 0.95):.3f} s"
            print(f"{name} ({rows.sum()}), audit rate {arm.rate}: {figures}")
    print(f"Rise of the 95th percentile: {with_interval(figure(_rises(without, with_audits)), '+.0%')}")


def _rises(without: np.ndarray, with_audits: np.ndarray) -> np.ndarray:
    """As measured, and then on resamples of whole turns, because requests that queue together are slow together."""
    turns = np.array([without, with_audits]).reshape(2, -1, BLOCK)
    count = turns.shape[1]
    drawn = np.vstack([np.arange(count), np.random.default_rng(0).integers(count, size=(1000, count))])
    before, after = np.quantile(turns[:, drawn], 0.95, axis=(2, 3))
    return np.asarray(after / before - 1)


if __name__ == "__main__":
    main()
