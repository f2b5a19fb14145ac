"""Size limits, checked before any pixel is decoded."""

from groundglass.errors import TooLargeError

MAX_IMAGE_BYTES = 25 * 2**20
MAX_PIXELS = 100_000_000

TOO_MANY_BYTES = f"The image is over the limit of {MAX_IMAGE_BYTES // 2**20} MB."
TOO_MANY_PIXELS = f"The image is over the limit of {MAX_PIXELS // 10**6} megapixels."


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise TooLargeError(f"{TOO_MANY_PIXELS} It is {width} x {height}.")
