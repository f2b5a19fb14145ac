"""Measure the serving bundle under each precision and back end, on the held-out images that a build labelled."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.configurations import CONFIGURATIONS, answer_as
from benchmarks.emulation import bfloat16_anywhere
from groundglass import Monitor
from groundglass.commands import format_table
from groundglass.data.groups import read_dataset
from groundglass.probes.features import extract_features
from groundglass.probes.measures import auroc, calibration_error
from groundglass.probes.scores import Scores
from training.labelling import keep_labelled, make_labeller
from training.shards import label_shards, stored_observations
from training.table import is_held_out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", type=Path, required=True)
    parser.add_argument("--limit", type=int, help="at most the build's")
    parser.add_argument("--hardware", nargs="+", choices=CONFIGURATIONS, default=list(CONFIGURATIONS))
    arguments = parser.parse_args()
    dataset = read_dataset(arguments.data, arguments.limit)
    monitor = Monitor()
    probes, shards = monitor.store.load_serving(monitor.target).probes, label_shards(make_labeller(monitor.engine))
    keep_labelled(dataset, shards, variants=True)
    groups, observations = [group for group in dataset.groups if is_held_out(group.digest)], []
    for group in groups:
        stored = stored_observations(shards, group.key)
        observations += [stored[question] for question in group.questions]
    labels = np.array([(seen.consistent, seen.mirage) for seen in observations], dtype=float)

    figures = [f"{score} {figure}" for score in Scores._fields for figure in ("AUROC", "calibration error")]
    rows = [[f"{len(labels)} questions, {len(groups)} images", *figures]]
    for name in arguments.hardware:
        with bfloat16_anywhere():
            answered = answer_as(name, groups, probes.sites)
            scores = np.array([probes.score(extract_features(*each)) for each in answered])
        rows.append([name])
        for label, score in zip(labels.T, scores.T, strict=True):
            known = ~np.isnan(label)
            rows[-1] += [f"{measure(label[known], score[known]):.3f}" for measure in (auroc, calibration_error)]
    print(format_table(rows))


if __name__ == "__main__":
    main()
