"""Time and peak memory of labelling, fitting and scoring, at one size of table and at ten times that."""

import argparse
import json
import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np

from groundglass import Monitor, Settings
from groundglass.batch.results import write_csv
from groundglass.batch.scoring import Scoring
from groundglass.batch.spread import Spread
from groundglass.commands import format_table
from groundglass.data.groups import read_dataset
from groundglass.data.sources import Source
from groundglass.engine.engine import Engine
from groundglass.images.drawn import draw
from training.labelling import Extent
from training.pipeline import build, label

QUESTIONS = ("Is there a dog?", "Is it red?", "Does it show 3 circles?", "Any water", "Why not?")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labelled", type=int, default=250, help="rows")
    parser.add_argument("--scored", type=int, default=2000, help="rows")
    arguments = parser.parse_args()
    rows = [["stage", "rows", "processor seconds", "peak MB"]]
    with TemporaryDirectory() as root:
        for factor in (1, 10):
            for stage, count in (
                ("label", arguments.labelled),
                ("fit", arguments.labelled),
                ("score", arguments.scored),
            ):
                table = _table(Path(root), factor * count)
                # A process of its own, so that the peak is this stage's.
                with ProcessPoolExecutor(1, get_context("spawn")) as process:
                    measured = process.submit(_run, stage, table, Path(root, f"data-{factor}")).result()
                rows.append([stage, str(factor * count), *measured])
    print(format_table(rows))


def _table(folder: Path, count: int) -> Path:
    lines = []
    for seed in range(count // len(QUESTIONS)):
        if not (image := folder / f"{seed}.png").exists():
            draw("shapes", np.random.default_rng(seed)).resize((64, 48)).save(image)
        lines += [json.dumps({"image": image.name, "question": question}) for question in QUESTIONS]
    (table := folder / f"{count}.jsonl").write_text("\n".join(lines))
    return table


def _run(stage: str, table: Path, folder: Path) -> tuple[str, str]:
    settings, started = Settings(data_dir=folder), process_time()
    if stage == "label":
        label(read_dataset([table]), Engine(settings), None, Extent.BOTH, None)
    elif stage == "fit":
        build(read_dataset([table]), settings)
    else:
        scoring = Scoring(Monitor(settings), folder / "parts", None, "none")
        scoring.run(Source.parse(table).rows(), Spread())
        with (folder / "scored.csv").open("wb") as file:
            write_csv(file, scoring.results())
    return f"{process_time() - started:.1f}", f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f}"


if __name__ == "__main__":
    main()
