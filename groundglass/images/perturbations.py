"""The consistency paper's 13 changes to an image that should not change an answer."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from scipy import ndimage

from groundglass.images.decode import Picture


@dataclass(frozen=True)
class Strengths:
    """The paper names the changes but not their strengths. Stored labels are keyed by these."""

    seed: int = 0
    max_side: int = 640
    blur_radius: float = 1.5
    lighting_change: float = 0.3
    crop_share: float = 0.05
    shift_share: float = 0.05
    noise_sigma: float = 10
    mask_squares: int = 5
    mask_share: float = 1 / 14
    sharpness: float = 3
    pixel_size: int = 2
    photons: int = 120
    jpeg_quality: int = 25
    posterize_bits: int = 4
    elastic_alpha: float = 30
    elastic_sigma: float = 5
    perspective_distortion: float = 0.15


@dataclass(frozen=True)
class Original:
    """A picture at the size at which it is changed. Its digest seeds the draws, so order and names do not matter."""

    pixels: Image.Image
    digest: str
    strengths: Strengths

    @classmethod
    def of(cls, picture: Picture, strengths: Strengths, seen_size: tuple[int, int] = (0, 0)) -> Original:
        # Never smaller than the model sees it, or lost detail would count as inconsistency.
        scale = min(1, max(strengths.max_side, *seen_size) / max(picture.pixels.size))
        # Not `thumbnail`, which can round a thin strip down to no pixels.
        width, height = (max(1, round(side * scale)) for side in picture.pixels.size)
        pixels = picture.pixels.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=2)
        return cls(pixels, picture.digest, strengths)

    def variant(self, name: str) -> Image.Image:
        return PERTURBATIONS[name](self.pixels, self.strengths, seeded_rng(self.digest, name, self.strengths.seed))


def perturb(picture: Picture, strengths: Strengths) -> dict[str, Image.Image]:
    original = Original.of(picture, strengths)
    return {name: original.variant(name) for name in PERTURBATIONS}


def seeded_rng(digest: str, purpose: str, seed: int) -> Generator:
    return np.random.default_rng([seed, int(digest, 16), zlib.crc32(purpose.encode())])


def from_levels(levels: NDArray[np.number]) -> Image.Image:
    return Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))


def _blur(image: Image.Image, strengths: Strengths, _: Generator) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(strengths.blur_radius))


def _lighting(image: Image.Image, strengths: Strengths, rng: Generator) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(1 + rng.choice([-1, 1]) * strengths.lighting_change)


def _crop(image: Image.Image, strengths: Strengths, _: Generator) -> Image.Image:
    x, y = (int(side * strengths.crop_share) for side in image.size)
    return image.crop((x, y, image.width - x, image.height - y))


def _translation(image: Image.Image, strengths: Strengths, rng: Generator) -> Image.Image:
    x, y = (int(rng.choice([-1, 1]) * side * strengths.shift_share) for side in image.size)
    return image.crop((x, y, image.width + x, image.height + y))


def _noise(image: Image.Image, strengths: Strengths, rng: Generator) -> Image.Image:
    return from_levels(rng.normal(np.asarray(image), strengths.noise_sigma))


def _mask(image: Image.Image, strengths: Strengths, rng: Generator) -> Image.Image:
    masked = image.copy()
    side = int(min(image.size) * strengths.mask_share)
    for _ in range(strengths.mask_squares):
        x, y = (int(rng.integers(extent - side + 1)) for extent in image.size)
        masked.paste("grey", (x, y, x + side, y + side))
    return masked


def _sharpen(image: Image.Image, strengths: Strengths, _: Generator) -> Image.Image:
    return ImageEnhance.Sharpness(image).enhance(strengths.sharpness)


def _pixelate(image: Image.Image, strengths: Strengths, _: Generator) -> Image.Image:
    return image.reduce(strengths.pixel_size).resize(image.size, Image.Resampling.NEAREST)


def _shot_noise(image: Image.Image, strengths: Strengths, rng: Generator) -> Image.Image:
    photons_per_level = strengths.photons / 255
    return from_levels(rng.poisson(np.asarray(image) * photons_per_level) / photons_per_level)


def _jpeg(image: Image.Image, strengths: Strengths, _: Generator) -> Image.Image:
    file = BytesIO()
    image.save(file, "JPEG", quality=strengths.jpeg_quality)
    return Image.open(file).convert("RGB")


def _posterize(image: Image.Image, strengths: Strengths, _: Generator) -> Image.Image:
    return ImageOps.posterize(image, strengths.posterize_bits)


def _elastic(image: Image.Image, strengths: Strengths, rng: Generator) -> Image.Image:
    shape = (image.height, image.width)
    field = ndimage.gaussian_filter(rng.uniform(-1, 1, (2, *shape)), strengths.elastic_sigma, axes=(1, 2))
    sources = np.indices(shape) + strengths.elastic_alpha * field
    channels = [ndimage.map_coordinates(np.asarray(c), sources, order=1, mode="reflect") for c in image.split()]
    return Image.fromarray(np.dstack(channels))


def _perspective(image: Image.Image, strengths: Strengths, rng: Generator) -> Image.Image:
    """Move each corner inwards by up to the distortion times half the side."""
    unit = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    inwards = (1 - 2 * unit) * rng.uniform(0, strengths.perspective_distortion / 2, (4, 2))
    corners, moved = unit * image.size, (unit + inwards) * image.size
    equations = []
    for (x, y), (u, v) in zip(moved, corners, strict=True):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    homography = np.linalg.solve(equations, corners.ravel()).tolist()
    return image.transform(image.size, Image.Transform.PERSPECTIVE, homography, Image.Resampling.BILINEAR)


PERTURBATIONS: dict[str, Callable[[Image.Image, Strengths, Generator], Image.Image]] = {
    "blur": _blur,
    "lighting": _lighting,
    "crop": _crop,
    "translation": _translation,
    "noise": _noise,
    "mask": _mask,
    "sharpen": _sharpen,
    "pixelate": _pixelate,
    "shot_noise": _shot_noise,
    "jpeg": _jpeg,
    "posterize": _posterize,
    "elastic": _elastic,
    "perspective": _perspective,
}
