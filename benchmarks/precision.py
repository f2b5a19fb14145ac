"""Measure what a narrower precision changes: answers, accuracy, and the scores of the serving bundle.

The reference is the float32 run that `training.build` stored for the same files, so build in float32 first.
"""

import argparse
import json
from functools import cache
from pathlib import Path

import numpy as np
from tqdm import tqdm

from groundglass import Monitor, Settings
from groundglass.answers import normalise
from groundglass.commands import format_table
from groundglass.engine.engine import Engine
from groundglass.images import decode_image
from groundglass.labels import Observation
from groundglass.probes.features import extract_features, sites_of
from groundglass.probes.linear import Probes, Scores
from groundglass.prompts import Question
from training.datasets import ImageGroup, Origin, read_dataset
from training.evaluation import auroc, calibration_error, interval, resample_by_image
from training.labelling import make_labeller
from training.shards import Shards
from training.table import is_held_out

# For each question: the normalised answer and both scores.
Run = list[tuple[str, Scores]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", type=Path, required=True)
    parser.add_argument("--limit", type=int, help="as given to the build")
    parser.add_argument("--questions", type=int, default=500, help="at least this many, held-out images first")
    parser.add_argument("--precisions", nargs="+", default=["int8", "bfloat16"])
    arguments = parser.parse_args()
    groups: list[ImageGroup] = []
    for group in sorted(read_dataset(arguments.data, arguments.limit).groups, key=lambda g: not is_held_out(g.digest)):
        if sum(len(taken.questions) for taken in groups) < arguments.questions:
            groups.append(group)

    probes, observations, exact = _stored_float32(groups)
    print(f"{len(exact)} questions on {len(groups)} images. AUROC and calibration: held-out images, float32 labels.")
    columns = {"float32": _measure(exact, exact, groups, observations)}
    for precision in arguments.precisions:
        run = _run(Engine(Settings(precision=precision)), probes, groups)
        columns[precision] = _measure(run, exact, groups, observations)
        rows = [[name, *(column[name] for column in columns.values())] for name in columns[precision]]
        print(format_table([["", *columns], *rows]), flush=True)


def _stored_float32(groups: list[ImageGroup]) -> tuple[Probes, list[Observation], Run]:
    monitor = Monitor(Settings(precision="float32"))
    probes, shards = monitor.bundle.probes, Shards(monitor.settings.data_dir / "labels", make_labeller(monitor.engine))
    observations, run = [], []
    for group in groups:
        rows = shards.read(group.digest, probes.feature_names)
        stored = {seen.question: (seen, features) for seen, features in rows if isinstance(seen, Observation)}
        for question in group.questions:
            seen, features = stored[question]
            observations.append(seen)
            run.append((normalise(seen.reply, question.options), probes.score(features)))
    return probes, observations, run


def _run(engine: Engine, probes: Probes, groups: list[ImageGroup]) -> Run:
    sites, run = sites_of(probes.feature_names), []
    for group in tqdm(groups, engine.precision, unit="image"):
        view = engine.view(decode_image(group.path).pixels)
        generations = engine.generate(engine.ask(view, question, sites=sites) for question in group.questions)
        for question, generation in zip(group.questions, generations, strict=True):
            scores = probes.score(extract_features(question, generation))
            run.append((normalise(generation.text, question.options), scores))
    return run


def _measure(run: Run, exact: Run, groups: list[ImageGroup], observations: list[Observation]) -> dict[str, str]:
    images = np.array([group.digest for group in groups for _ in group.questions])
    held_out = np.array([is_held_out(image) for image in images])
    truth = np.array([_truth(*asked) for group in groups for asked in group.questions.items()])
    answers, exact_answers = (np.array([answer for answer, _ in rows]) for rows in (run, exact))
    scores, exact_scores = (np.array([scores for _, scores in rows]) for rows in (run, exact))
    same = answers == exact_answers
    gain = (answers == truth).astype(float) - (exact_answers == truth)
    low, high = interval([gain[drawn].mean() for drawn in resample_by_image(images)]) or (np.nan, np.nan)
    figures = {
        "answers that differ from float32": f"{(~same).mean():.1%}",
        "accuracy": f"{(answers == truth).mean():.1%}",
        "its change, 95% interval": f"{low:+.1%} to {high:+.1%}",
        "score change, 99th percentile": f"{np.quantile(np.abs(scores - exact_scores)[same], 0.99):.3f}",
    }
    labels = np.array([(seen.consistent, seen.mirage) for seen in observations], dtype=float)
    for index, name in enumerate(Scores._fields):
        rows = held_out & ~np.isnan(labels[:, index])
        figures[f"{name} AUROC"] = f"{auroc(labels[rows, index], scores[rows, index]):.3f}"
        figures[f"{name} calibration error"] = f"{calibration_error(labels[rows, index], scores[rows, index]):.3f}"
    return figures


def _truth(question: Question, origin: Origin) -> str:
    answer = str(json.loads(_lines(origin.file)[origin.line - 1])["answer"])
    return answer if answer in question.options else normalise(answer)


@cache
def _lines(file: Path) -> list[str]:
    return file.read_text(encoding="utf-8-sig").split("\n")


if __name__ == "__main__":
    main()
