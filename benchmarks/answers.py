"""Compare the engine's answers with those of plain `generate` in float32 and bfloat16, and with the references."""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from benchmarks.configurations import CONFIGURATIONS, answer_as
from benchmarks.emulation import bfloat16_anywhere
from benchmarks.plain import Plain
from groundglass import Settings
from groundglass.answers import normalise
from groundglass.commands import format_table
from groundglass.data.groups import ImageGroup, read_dataset
from groundglass.engine.hardware import choose_device
from groundglass.probes.card import with_interval
from groundglass.probes.measures import Resamples, figure


@bfloat16_anywhere()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", type=Path, required=True, help="JSON Lines with an `answer` field")
    parser.add_argument("--limit", type=int, default=500, help="questions")
    parser.add_argument("--hardware", nargs="+", choices=CONFIGURATIONS, default=["x86-bf16", "x86"])
    arguments = parser.parse_args()
    groups = read_dataset(arguments.data, arguments.limit).groups
    asked = [(question, origin) for group in groups for question, origin in group.questions.items()]

    def normalised(replies: Iterable[str]) -> NDArray[np.str_]:
        return np.array([normalise(text, question.options) for text, (question, _) in zip(replies, asked, strict=True)])

    runs = {f"plain {precision}": normalised(_plain(precision, groups)) for precision in ("float32", "bfloat16")}
    runs |= {name: normalised(reply.text for _, reply in answer_as(name, groups)) for name in arguments.hardware}
    truth, exact = np.array([origin.reference(question) for question, origin in asked]), runs["plain float32"]
    images = np.array([group.digest for group in groups for _ in group.questions])
    rows = [[f"{len(asked)} questions, {len(groups)} images", "differ from float32", "accuracy", "its change (95%)"]]
    for name, answers in runs.items():
        gain = (answers == truth).astype(float) - (exact == truth)
        change = figure(Resamples(images).mean(gain))
        shares = (f"{share.mean():.1%}" for share in (answers != exact, answers == truth))
        rows.append([name, *shares, with_interval(change, "+.1%")])
    print(format_table(rows))


def _plain(precision: str, groups: list[ImageGroup]) -> Iterator[str]:
    plain = Plain(Settings().model, precision, str(choose_device(Settings().device)))
    for group in tqdm(groups, f"plain {precision}", unit="image"):
        yield from plain.answer(group.pictures()[0].pixels, list(group.questions))


if __name__ == "__main__":
    main()
