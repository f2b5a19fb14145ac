"""Measure what the scores cost, and how far they move between a lone request and a batched one."""

import argparse
from pathlib import Path
from time import perf_counter

import numpy as np

from groundglass import Monitor
from groundglass.data.groups import read_dataset
from groundglass.probes.features import extract_features, sites_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", type=Path, required=True)
    parser.add_argument("--limit", type=int, default=100, help="questions")
    arguments = parser.parse_args()
    monitor = Monitor()
    engine, probes = monitor.engine, monitor.store.load_serving(monitor.target).probes
    sites = sites_of(probes.feature_names)

    groups = read_dataset(arguments.data, arguments.limit).groups
    views = [engine.view(group.pictures()[0].pixels) for group in groups]
    asked = [(view, question) for view, group in zip(views, groups, strict=True) for question in group.questions]
    batched = engine.generate(engine.ask(view, question, sites=sites) for view, question in asked)

    # The images are already encoded: the hooks' share is largest when a request is only its text.
    seconds = np.empty((len(asked), 2))
    drifts = []
    for index, ((view, question), together) in enumerate(zip(asked, batched, strict=True)):
        for scored in (False, True) if index % 2 else (True, False):
            started = perf_counter()
            [alone] = engine.generate([engine.ask(view, question, sites=sites if scored else ())])
            scores = None
            if scored:
                scores = probes.read(extract_features(question, alone))[:2]
            seconds[index, int(scored)] = perf_counter() - started
            if scores and alone.tokens == together.tokens:
                drifts.append(np.abs(np.subtract(scores, probes.score(extract_features(question, together)))).max())

    cost = np.median(seconds[:, 1] - seconds[:, 0])
    print(f"{len(asked)} questions in {engine.precision}, {len(drifts)} with the same answer alone and batched")
    print(f"Score drift, 99th percentile: {np.quantile(drifts, 0.99):.2g}")
    print(f"Hooks and probes: {1000 * cost:.1f} ms (median) on top of {1000 * np.median(seconds[:, 0]):.0f} ms")


if __name__ == "__main__":
    main()
