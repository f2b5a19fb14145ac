"""Ask the serving bundle about images of kinds that it was not trained on."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from groundglass import Monitor
from groundglass.commands import format_table
from groundglass.data.groups import read_dataset
from groundglass.images.perturbations import from_levels
from groundglass.prompts import Question
from training.table import is_held_out

_RNG = np.random.default_rng(0)
_Y, _X = np.mgrid[:384, :512]


def _between_two_colours(share: np.ndarray) -> Image.Image:
    first, second = _RNG.uniform(0, 255, (2, 3))
    return from_levels(first + share[..., None] * (second - first))


# Each is given a real image, which only the last three use.
CONTENT_FREE: dict[str, Callable[[Image.Image], Image.Image]] = {
    "stripes": lambda _: _between_two_colours((_X, _Y)[_RNG.integers(2)] // _RNG.integers(4, 40) % 2),
    "chequers": lambda _: _between_two_colours((_X // (side := _RNG.integers(8, 48)) + _Y // side) % 2),
    "vignette": lambda _: _between_two_colours(np.hypot(_X - 256, _Y - 192) / 320),
    "speckles": lambda _: _between_two_colours(_RNG.random(_X.shape) < _RNG.uniform(0.01, 0.3)),
    "out of focus": lambda image: image.resize((3, 3), Image.Resampling.BOX).resize(image.size),
    "shuffled pixels": lambda image: from_levels(_RNG.choice(np.asarray(image).reshape(-1, 3), _X.shape)),
    "no exposure": lambda image: from_levels(_RNG.normal(4 + np.asarray(image) / 255, 3)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", type=Path, required=True, help="supplies questions and real images")
    parser.add_argument("--unlike", type=Path, required=True, help="real images of another kind, such as diagrams")
    parser.add_argument(
        "--images", type=int, default=6, help="of each content-free kind; five times as many are unlike"
    )
    arguments = parser.parse_args()
    monitor, count = Monitor(), arguments.images
    held_out = iter([group for group in read_dataset(arguments.data, 3000).groups if is_held_out(group.digest)])

    def row(name: str, asked: Iterable[tuple[Image.Image, Question]]) -> list[str]:
        replies = [monitor.predict(image, question.text, options=question.options) for image, question in asked]
        flags = [((reply.mirage_score or 0) > 0.5, not reply.in_distribution) for reply in replies]
        return [name, str(len(replies)), *map(str, np.sum(flags, axis=0))]

    rows = [["images", "asked", "mirage score over 0.5", "out of distribution"]]
    for kind, make in CONTENT_FREE.items():
        groups = [next(held_out) for _ in range(count)]
        rows.append(row(kind, ((make(each.pictures()[0].pixels), next(iter(each.questions))) for each in groups)))
    unlike = read_dataset([arguments.unlike]).groups[: 5 * count]
    rows.append(
        row(arguments.unlike.name, ((each.pictures()[0].pixels, next(iter(each.questions))) for each in unlike))
    )
    print(format_table(rows))


if __name__ == "__main__":
    main()
