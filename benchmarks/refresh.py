"""Probes that know one kind of image meet another: audit, refresh and roll back, while the service answers."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np

from benchmarks.servers import Job, audit_counts, data_url, groundglass_client, predict_body
from groundglass.commands import format_table
from groundglass.data.groups import ImageGroup, read_dataset
from groundglass.decision import consistency_threshold
from groundglass.engine.engine import Engine
from groundglass.probes.card import with_interval
from groundglass.probes.measures import Column, Resamples, calibration_error, figure
from groundglass.probes.scores import Probes
from groundglass.probes.store import Store
from groundglass.settings import Settings
from training.audit_count import opened_audits
from training.labelling import Extent
from training.pipeline import build, label
from training.refresh import MAX_AUDITS
from training.table import Table, is_held_out, stored_entries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--known", nargs="+", required=True, help="data that a build has labelled")
    parser.add_argument("--new", required=True, help="the same")
    parser.add_argument("--images", type=int, default=80, help="of the new data, as traffic; the rest is the test")
    parser.add_argument(
        "--folder", type=Path, required=True, help="for the bundles and the audits, which a rerun reuses"
    )
    arguments = parser.parse_args()
    database_url = f"sqlite:///{arguments.folder}/records.db"
    settings = Settings(model_store=arguments.folder / "models", database_url=database_url)
    first = build(read_dataset(arguments.known), settings, promote=True, extent=Extent.NONE).bundle
    new = read_dataset([arguments.new])
    _, shards = label(new, Engine(settings), None, Extent.NONE, spread=None, chat=False)
    traffic = [group for group in new.groups if not is_held_out(group.digest)][: arguments.images]
    unseen = (
        entry
        for group in new.groups
        if group not in traffic
        for _, entry in stored_entries(group, shards, first.probes.feature_names)
    )
    test = (table := Table.of(unseen))[table.real()]

    store = Store(settings.store_dir)

    def newest() -> str:
        return store.versions_for(first.manifest.target)[-1]

    variables = {"MODEL_STORE": str(settings.store_dir), "DATABASE_URL": database_url}
    variables |= {"PRECISION": "auto", "AUDIT_RATE": "1", "AUDIT_MEMORY_MB": "1000"}
    with groundglass_client(settings, **variables) as client:
        with opened_audits(settings) as audits:
            audited = {audit.image for audit in audits.newest(first.manifest.target.key, MAX_AUDITS)}
        _send(client, [group for group in traffic if group.digest not in audited])
        _change_probes(client, traffic[0], variables, newest)
    second = store.load(newest())
    before, after = (dict(_measures(bundle.probes, test, settings)) for bundle in (first, second))
    print(f"With a consistency label: {test.has('consistency').sum()} of the questions below")
    rows = [[f"{len(test)} questions on {len(set(test.images))} unseen images", "before", "after", "change"]]
    for name in before:
        rows.append(
            [
                name,
                f"{before[name][0]:.3f}",
                f"{after[name][0]:.3f}",
                with_interval(figure(after[name] - before[name]), "+.3f"),
            ]
        )
    print(format_table(rows))


def _send(client: httpx.Client, traffic: list[ImageGroup]) -> None:
    bodies = [predict_body(Job(group.paths[0].read_bytes(), each, 32)) for group in traffic for each in group.questions]
    with ThreadPoolExecutor(16) as clients:
        list(clients.map(lambda body: client.post("/predict", json=body).raise_for_status(), bodies))
    while audit_counts(client)["backlog"]:
        time.sleep(5)
    found = client.get("/audits").json()["overall"]
    print(f"{len(bodies)} requests now: {audit_counts(client)}. {found['audits']} audits; accepted {found['accepted']}")
    for name in ("inconsistency", "mirage"):
        print(name, {measure: value for measure, value in found[name].items() if measure != "reliability"})


def _change_probes(
    client: httpx.Client, group: ImageGroup, variables: dict[str, str], newest: Callable[[], str]
) -> None:
    image = {"type": "image_url", "image_url": data_url(group.paths[0].read_bytes())}
    content = [image, {"type": "text", "text": next(iter(group.questions)).prompt}]
    replies: list[tuple[str, float, float]] = []

    def ask_for(seconds: float) -> None:
        """With a stop string, which keeps these out of the audits. A failure raises."""
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            reply = client.post(
                "/v1/chat/completions", json={"messages": [{"role": "user", "content": content}], "stop": "\n"}
            )
            scores = reply.raise_for_status().json()["reliability"]
            replies.append(
                (scores["probe_version"], round(scores["consistency_probability"], 4), round(scores["mirage_score"], 4))
            )
            time.sleep(0.5)

    environment = os.environ | {f"GROUNDGLASS_{name}": value for name, value in variables.items()}
    with subprocess.Popen([sys.executable, "-m", "training.build"], env=environment) as building:
        while building.poll() is None:
            ask_for(1)
    if building.returncode:
        raise subprocess.CalledProcessError(building.returncode, building.args)
    ask_for(5)
    if replies[-1][0] == replies[0][0]:
        print("The build did not promote its bundle, so that is done by hand.")
        client.post(f"/probes/{newest()}/promote").raise_for_status()
        ask_for(5)
    client.post("/probes/rollback").raise_for_status()
    ask_for(5)
    print(f"{len(replies)} requests meanwhile, none failed. Before, refreshed and rolled back:")
    print(*(reply for reply, last in zip(replies, [None, *replies], strict=False) if reply != last), sep="\n")


def _measures(probes: Probes, test: Table, settings: Settings) -> Iterator[tuple[str, Column]]:
    resamples, scores = Resamples(test.images), probes.score(test.features)
    for score, predicted in scores._asdict().items():
        labels, known = test.labels[score], test.has(score)
        yield f"{score} AUROC", resamples.auroc(labels, predicted)
        yield f"{score} Brier score", resamples.mean(np.square(labels - predicted))
        yield f"{score} calibration error", np.array([calibration_error(labels[known], predicted[known])])
    familiar = ~np.any(list(probes.familiarity.departures(test.features).values()), axis=0)
    least = consistency_threshold(probes, None, settings) or 1
    yield "in distribution", resamples.mean(familiar)
    yield "accepted", resamples.mean(familiar & (scores.consistency > least) & (scores.mirage < 0.5))


if __name__ == "__main__":
    main()
