"""Measure what the scores cost, and how far they move between a lone request and a batched one."""

import argparse
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from groundglass import Monitor
from groundglass.commands import format_table
from groundglass.data.groups import read_dataset
from groundglass.probes.card import with_interval
from groundglass.probes.features import extract_features
from groundglass.probes.measures import Resamples, figure


class Stopwatch:
    """Times modules from inside their hooks, so that the hooks' own time stays out."""

    def __init__(self, modules: list[Any]) -> None:
        self.laps: list[float] = []
        for module in modules:
            module.forward = self._timed(module.forward)

    def _timed(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any, **options: Any) -> Any:
            started = perf_counter()
            output = forward(*arguments, **options)
            self.laps.append(perf_counter() - started)
            return output

        return timed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", type=Path, required=True)
    parser.add_argument("--limit", type=int, default=100, help="questions")
    arguments = parser.parse_args()
    monitor = Monitor()
    engine, probes = monitor.engine, monitor.store.load_serving(monitor.target).probes
    sites, model = probes.sites, engine.family.model

    groups = read_dataset(arguments.data, arguments.limit).groups
    views = [engine.view(group.pictures()[0].pixels) for group in groups]
    asked = [(view, question) for view, group in zip(views, groups, strict=True) for question in group.questions]
    batched = engine.generate(engine.ask(view, question, sites=sites) for view, question in asked)

    # The images are already encoded: the hooks' share is largest when a request is only its text.
    layers = Stopwatch([*model.get_decoder().layers, model.get_output_embeddings()])
    seconds, laps, drifts = np.empty((len(asked), 2)), [], []
    for index, ((view, question), together) in enumerate(zip(asked, batched, strict=True)):
        pair: dict[bool, list[float]] = {}
        for scored in (False, True) if index % 2 else (True, False):
            layers.laps = pair[scored] = []
            started = perf_counter()
            request = engine.ask(view, question, sites=probes.sites if scored else ())
            [alone] = engine.generate([request])
            scores = probes.read(extract_features(question, alone))[:2] if scored else None
            seconds[index, int(scored)] = perf_counter() - started
            if scores and alone.tokens == together.tokens:
                drifts.append(np.abs(np.subtract(scores, probes.score(extract_features(question, together)))).max())
        # A pass that only the scores need counts in full.
        laps.append(sum(pair[True][: len(pair[False])]) - sum(pair[False]))

    print(f"{len(asked)} questions in {engine.precision}, {len(drifts)} with the same answer alone and batched")
    print(f"Score drift, 99th percentile: {np.quantile(drifts, 0.99):.2g}")
    print(f"Without scores: {1000 * seconds[:, 0].mean():.0f} ms")
    added = seconds[:, 1] - seconds[:, 0]
    resamples = Resamples(np.array([group.digest for group in groups for _ in group.questions]))
    rows = [["Scores add", "ms", "share (95%)"]]
    # The layers do the same work either way, and their time varies by ten times what the scores cost.
    for name, cost in {"in all": added, "outside the layers": added - laps}.items():
        share = figure(resamples.mean(cost) / resamples.mean(seconds[:, 0]))
        rows.append([name, f"{1000 * cost.mean():.2f}", with_interval(share, ".2%")])
    print(format_table(rows))


if __name__ == "__main__":
    main()
