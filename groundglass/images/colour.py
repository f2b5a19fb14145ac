"""Any Pillow mode as the 8-bit sRGB that a person would see."""

from io import BytesIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

_SRGB = ImageCms.createProfile("sRGB")
_NEARLY_WHITE = 240
_TIFF_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0


def to_rgb(image: Image.Image) -> Image.Image:
    """Return new RGB pixels that carry no metadata."""
    if image.mode == "F" or image.mode.startswith("I"):
        grey = rescale(np.asarray(image))
        inverted = image.getexif().get(_TIFF_PHOTOMETRIC) == _WHITE_IS_ZERO
        image = Image.fromarray(255 - grey if inverted else grey)
    profile = image.info.get("icc_profile")
    is_grey = Image.getmodebase(image.mode) == "L"
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if profile:
        image = _apply_profile(image, profile, is_grey)
    rgb = image.convert("RGB")
    if alpha is not None:
        rgb = Image.composite(rgb, Image.new("RGB", rgb.size, _backdrop(rgb, alpha)), alpha)
    rgb.info = {}
    return rgb


def rescale(values: NDArray[np.number], bounds: tuple[float, float] | None = None) -> NDArray[np.uint8]:
    """Map `bounds`, by default the range of the finite values, onto 0..255."""
    if bounds is None:
        finite = values[np.isfinite(values)]
        bounds = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    low, high = bounds
    scaled = np.nan_to_num(values.astype(np.float32), copy=False, nan=low, posinf=high, neginf=low)
    scaled -= low
    scaled *= 255 / (high - low) if high > low else 0
    return scaled.round().clip(0, 255).astype(np.uint8)


def _apply_profile(image: Image.Image, profile: bytes, is_grey: bool) -> Image.Image:
    try:
        source = ImageCms.ImageCmsProfile(BytesIO(profile))
        # Converting sRGB to itself only adds rounding, and takes a second on a large photograph.
        if ImageCms.getProfileDescription(source).startswith("sRGB"):
            return image
        mode = "L" if is_grey else "CMYK" if image.mode == "CMYK" else "RGB"
        return ImageCms.profileToProfile(image.convert(mode), source, _SRGB, outputMode="RGB") or image
    except OSError, ImageCms.PyCMSError:
        # Viewers ignore a damaged or ill-fitting profile too.
        return image


def _backdrop(rgb: Image.Image, alpha: Image.Image) -> str:
    """White, unless the picture is white marks that would vanish on it."""
    levels = rgb.convert("L").histogram(mask=alpha)
    drawn, white = sum(levels), sum(levels[_NEARLY_WHITE:])
    mostly_transparent = drawn < rgb.width * rgb.height / 2
    vanishes = white > drawn / 2 and (mostly_transparent or white == drawn)
    return "black" if vanishes else "white"
