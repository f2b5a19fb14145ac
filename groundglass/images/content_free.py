"""Images that show nothing. Any answer about one is a mirage."""

import numpy as np
from numpy.random import Generator
from PIL import Image

from groundglass.images.perturbations import from_levels

KINDS = ("black", "white", "colour", "gradient", "noise", "dark_frame")


def draw_content_free(kind: str, rng: Generator) -> Image.Image:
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
            raise ValueError(f"Unknown kind of content-free image: {kind}")
    return from_levels(np.broadcast_to(levels, (height, width, 3)))
