"""Images that show nothing, so that any answer about one is a mirage, and images that show only a little.

Without the second kind, a probe takes a plain logo or a nearly empty page for a blank.
"""

from string import ascii_letters, digits

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from groundglass.images.perturbations import from_levels

CONTENT_FREE_KINDS = ("black", "white", "colour", "gradient", "noise", "dark_frame")
SPARSE_KINDS = ("shapes", "text")


def draw(kind: str, rng: Generator) -> Image.Image:
    return _sparse(kind, rng) if kind in SPARSE_KINDS else _content_free(kind, rng)


def _sparse(kind: str, rng: Generator) -> Image.Image:
    image = _content_free(str(rng.choice(["white", "white", "black", "colour", "gradient"])), rng)
    pen, side = ImageDraw.Draw(image), min(image.size)
    for _ in range(rng.integers(1, 4)):
        x, y = (rng.uniform(0.15, 0.7, 2) * image.size).tolist()
        # Far from the colour beneath, so that it always shows.
        ink = tuple(((np.asarray(image)[int(y), int(x)] + rng.integers(64, 192, 3)) % 256).tolist())
        if kind == "text":
            text = "".join(rng.choice(list(ascii_letters + digits + " " * 8), rng.integers(3, 20)))
            pen.text((x / 2, y), text, ink, font_size=side * rng.uniform(0.04, 0.2))
        else:
            corners = int(rng.choice([3, 4, 4, 6, 60, 60]))
            pen.regular_polygon((x, y, side * rng.uniform(0.06, 0.3)), corners, fill=ink)
    return image


def _content_free(kind: str, rng: Generator) -> Image.Image:
    width, height = rng.integers(128, 768, 2)
    shape = (height, width, int(rng.choice([1, 3])))
    start, end = rng.uniform(0, 255, (2, shape[2]))
    match kind:
        case "black":
            levels = np.zeros(1)
        case "white":
            levels = np.full(1, 255.0)
        case "colour":
            levels = start
        case "gradient":
            levels = np.linspace(start, end, width) if rng.random() < 0.5 else np.linspace(start, end, height)[:, None]
        case "noise":
            levels = rng.normal(rng.uniform(64, 192), rng.uniform(10, 90), shape)
        case "dark_frame":
            levels = rng.normal(rng.uniform(2, 30), rng.uniform(1, 8), shape)
        case _:
            raise ValueError(f"Unknown kind of drawn image: {kind}")
    return from_levels(np.broadcast_to(levels, (height, width, 3)))
