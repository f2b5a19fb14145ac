"""The one image decoder: whatever arrives becomes upright 8-bit RGB, or a clear error."""

import base64
import hashlib
import math
import os
import struct
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path

import pi_heif
from PIL import Image, ImageOps, UnidentifiedImageError

from groundglass.errors import InputError, TooLargeError
from groundglass.files import Location
from groundglass.images.colour import to_rgb
from groundglass.images.dicom import read_dicom
from groundglass.images.limits import MAX_IMAGE_BYTES, TOO_MANY_BYTES, TOO_MANY_PIXELS, check_pixels

pi_heif.register_heif_opener()

# A closed list, because some of Pillow's other plugins start external programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "HEIF", "JPEG2000", "PPM")
_ORIENTATION = 0x0112
_KEPT_SIDE = 2048
_SEND = "Send JPEG, PNG, WebP, GIF, TIFF, BMP, AVIF, HEIC, JPEG 2000, PPM or DICOM."


@dataclass(frozen=True)
class Picture:
    """The first frame of an image, and how many frames its file has."""

    pixels: Image.Image
    frames: int = 1

    @cached_property
    def digest(self) -> str:
        """Identifies the pixels, whatever the file's name, format or metadata."""
        digest = hashlib.sha256(repr(self.pixels.size).encode())
        digest.update(self.pixels.tobytes())
        return digest.hexdigest()

    def to_png(self) -> bytes:
        """The pixels and none of the file's metadata, reduced if they are over 2,048 on a side."""
        pixels = self.pixels.reduce(math.ceil(max(self.pixels.size) / _KEPT_SIDE))
        file = BytesIO()
        Image.frombytes("RGB", pixels.size, pixels.tobytes()).save(file, "PNG", compress_level=1)
        return file.getvalue()


ImageSource = bytes | str | os.PathLike[str] | Image.Image | Picture


def decode_image(source: ImageSource) -> Picture:
    """Decode a file's bytes, a local path or a Pillow image. A string is a path, never a URL."""
    if isinstance(source, Picture):
        return source
    if isinstance(source, str | os.PathLike):
        source = read_file(Path(source))
    if not isinstance(source, bytes | Image.Image):
        raise InputError(f"The image must be a path, bytes or a Pillow image, not {type(source).__name__}.")
    try:
        return _from_bytes(source) if isinstance(source, bytes) else _from_pillow(source)
    except InputError, MemoryError:
        raise
    except Image.DecompressionBombError:
        raise TooLargeError(TOO_MANY_PIXELS) from None
    except UnidentifiedImageError:
        raise InputError(f"The file is not an image, or its header is damaged. {_SEND}") from None
    except Exception:
        # Codecs raise nearly every exception type, and their messages can quote the file's metadata.
        raise InputError("The image is truncated or damaged.") from None


def decode_base64(text: str) -> bytes:
    """Accept standard or URL-safe base64: wrapped or not, padded or not, bare or as a `data:` URL."""
    text = text.strip()
    if text[:8].lower().startswith(("http://", "https://", "file://")):
        raise InputError("Image URLs are not fetched. Send the image's bytes in base64.")
    if text[:5].lower() == "data:":
        text = text.partition(",")[2]
    compact = "".join(text.split()).rstrip("=")
    try:
        return base64.b64decode(compact + "=" * (-len(compact) % 4), altchars=b"-_", validate=True)
    except ValueError:
        raise InputError("The image is not valid base64.") from None


def read_file(path: Location) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_IMAGE_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or type(error).__name__
        raise InputError(f"Cannot read the image {str(path)[:200]!r}: {reason}.") from None


def _from_bytes(data: bytes) -> Picture:
    if not data:
        raise InputError("The image is empty.")
    if len(data) > MAX_IMAGE_BYTES:
        raise TooLargeError(TOO_MANY_BYTES)
    if data.startswith(b"%PDF"):
        raise InputError(f"The file is a PDF, not an image. {_SEND}")
    if data[128:132] == b"DICM":
        frame, frames = read_dicom(data)
        return Picture(to_rgb(frame), frames)
    with Image.open(BytesIO(data), formats=_FORMATS) as image:
        return _from_pillow(image)


def _from_pillow(image: Image.Image) -> Picture:
    check_pixels(*image.size)
    if 0 in image.size:
        raise InputError("The image is empty.")
    pixels = to_rgb(image)
    # Only the orientation is carried over, because Pillow fails on rewriting the odd tags of real cameras.
    with suppress(SyntaxError, struct.error):
        pixels.getexif()[_ORIENTATION] = image.getexif().get(_ORIENTATION, 1)
    ImageOps.exif_transpose(pixels, in_place=True)
    # A phone's JPEG may carry a preview or a gain map, which Pillow counts as frames.
    return Picture(pixels, 1 if image.format == "MPO" else getattr(image, "n_frames", 1))
