"""Each kind of awkward image file beside its clean twin, and each kind of bad file beside its error."""

import struct
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from pydicom import Dataset, uid

from tests.drawing import dicom, encode, huge_png, photograph, shapes, swapped_profile


class Twin(NamedTuple):
    file: bytes
    clean: Image.Image
    # Mean difference in levels; above zero only for lossy codecs.
    tolerance: float = 0
    frames: int = 1


PHOTO = photograph().resize((320, 214))
GREY = PHOTO.convert("L")
# From black to white, so that rescaling a deeper copy to its range gives these levels back.
GREY.paste(0, (0, 1, 2, 2))
GREY.paste(255, (2, 1, 4, 2))
LEVELS = np.asarray(GREY)
TWELVE_BIT = LEVELS.astype(np.uint16) * 16
PALETTE = PHOTO.quantize(64)

# How a camera stores an upright scene under each EXIF orientation.
_STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def _oriented(orientation, format, **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = PHOTO.transpose(_STORED[orientation]) if orientation > 1 else PHOTO
    return encode(stored, format, exif=exif.tobytes(), **options)


def _mistyped_exif():
    """Cameras write such tags, and Pillow cannot write them back."""
    tags = struct.pack(">HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack(">HHI4s", 0x011A, 2, 3, b"72")
    return encode(PHOTO.transpose(_STORED[6]), exif=b"Exif\0\0MM\0*\0\0\0\x08\0\x02" + tags + bytes(4))


def _cut_out(image):
    """The image with a transparent band that hides its colours, and the same band in white."""
    transparent, clean = image.convert("RGBA"), image.convert("RGB")
    alpha = Image.new("L", image.size, 255)
    alpha.paste(0, (0, 0, 60, image.height))
    transparent.putalpha(alpha)
    clean.paste("white", (0, 0, 60, image.height))
    return transparent, clean


def _keyed(format):
    """A palette image in which one index is transparent."""
    clean = np.array(PALETTE.convert("RGB"))
    clean[np.asarray(PALETTE) == 3] = 255
    return Twin(encode(PALETTE, format, transparency=3), Image.fromarray(clean))


def _white_marks(mode, background):
    image = Image.new(mode, (200, 120), background)
    ImageDraw.Draw(image).ellipse((60, 20, 140, 100), "white")
    return image


def _tags(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def _windowed(enhanced):
    """CT numbers 0 to 199 in a window from 0 to 255, so that stretching them to the range would be wrong."""
    dim = np.minimum(LEVELS, 199)
    rescale, window = {"RescaleSlope": 0.5, "RescaleIntercept": -1024}, {"WindowCenter": 128, "WindowWidth": 256}
    group = _tags(PixelValueTransformationSequence=[_tags(**rescale)], FrameVOILUTSequence=[_tags(**window)])
    tags = {"SharedFunctionalGroupsSequence": [group]} if enhanced else rescale | window
    return Twin(dicom((dim.astype(np.uint16) + 1024) * 2, **tags), Image.fromarray(dim))


_RGBA, _ON_WHITE = _cut_out(PHOTO)
_GREY_ALPHA, _GREY_ON_WHITE = _cut_out(GREY)
_MORE = {"save_all": True, "append_images": [shapes(0, PHOTO.size), shapes(1, PHOTO.size)]}
_BGR = Image.merge("RGB", PHOTO.split()[::-1])
_FINE = {"quality": 98, "subsampling": 0}
_INVERTING_LUT = _tags(LUTDescriptor=[256, 0, 8], LUTData=np.arange(255, -1, -1, dtype="<u2").tobytes())

TWINS = {
    **{f"jpeg orientation {n}": Twin(_oriented(n, "JPEG", **_FINE), PHOTO, 1.5) for n in range(1, 9)},
    "png orientation": Twin(_oriented(6, "PNG"), PHOTO),
    "tiff orientation": Twin(_oriented(6, "TIFF"), PHOTO),
    "orientation beside a tag of the wrong type": Twin(_mistyped_exif(), PHOTO),
    "damaged exif": Twin(encode(PHOTO, exif=b"Exif\0\0not exif at all"), PHOTO),
    "heic orientation": Twin(_oriented(6, "HEIC", quality=95, chroma=444), PHOTO, 1.5),
    "transparent png": Twin(encode(_RGBA), _ON_WHITE),
    "transparent webp": Twin(encode(_RGBA, "WEBP", lossless=True, exact=True), _ON_WHITE),
    "transparent grey png": Twin(encode(_GREY_ALPHA.convert("LA")), _GREY_ON_WHITE),
    "transparent gif": _keyed("GIF"),
    "palette with trns": _keyed("PNG"),
    "white on transparent": Twin(encode(_white_marks("RGBA", (255, 255, 255, 0))), _white_marks("RGB", "black")),
    "16-bit png": Twin(encode(Image.fromarray(LEVELS.astype(np.uint16) * 257)), GREY),
    "12 bits in png": Twin(encode(Image.fromarray(TWELVE_BIT)), GREY),
    "12 bits in big-endian tiff": Twin(encode(Image.fromarray(TWELVE_BIT.astype(">u2")), "TIFF"), GREY),
    "float tiff": Twin(encode(Image.fromarray(LEVELS.astype(np.float32) / 255 - 0.5), "TIFF"), GREY),
    "cmyk jpeg": Twin(encode(PHOTO.convert("CMYK"), "JPEG", **_FINE), PHOTO, 1.5),
    "icc profile": Twin(encode(_BGR, icc_profile=swapped_profile()), PHOTO, 0.5),
    "damaged icc profile": Twin(encode(PHOTO, icc_profile=b"not a profile"), PHOTO),
    "heic": Twin(encode(PHOTO, "HEIC", quality=95, chroma=444), PHOTO, 1.5),
    "avif": Twin(encode(PHOTO, "AVIF", quality=98, subsampling="4:4:4"), PHOTO, 1.5),
    "webp": Twin(encode(PHOTO, "WEBP", lossless=True), PHOTO),
    "bmp": Twin(encode(PHOTO, "BMP"), PHOTO),
    "dicom": Twin(dicom(TWELVE_BIT), GREY),
    "dicom monochrome1": Twin(dicom(4080 - TWELVE_BIT, "MONOCHROME1"), GREY),
    "dicom window": _windowed(enhanced=False),
    "dicom enhanced window": _windowed(enhanced=True),
    "dicom voi lut": Twin(dicom(255 - LEVELS, VOILUTSequence=[_INVERTING_LUT]), GREY),
    "dicom colour": Twin(dicom(np.asarray(PHOTO), "RGB"), PHOTO),
    "dicom rle": Twin(dicom(TWELVE_BIT, syntax=uid.RLELossless), GREY),
    "dicom frames": Twin(dicom(np.stack([TWELVE_BIT, TWELVE_BIT[::-1]])), GREY, frames=2),
    "animated gif": Twin(encode(PALETTE, "GIF", **_MORE), PALETTE, frames=3),
    "multi-page tiff": Twin(encode(PHOTO, "TIFF", **_MORE), PHOTO, frames=3),
    "jpeg with previews": Twin(encode(PHOTO, "MPO", **_MORE, **_FINE), PHOTO, 1.5),
    "1x1": Twin(encode(shapes(0, (1, 1)), "BMP"), shapes(0, (1, 1))),
    "3000x3": Twin(encode(shapes(0, (3000, 3)), "BMP"), shapes(0, (3000, 3))),
}

# By name: the file, the HTTP status, and words of the message.
REFUSED = {
    "empty": (b"", 422, "empty"),
    "pdf": (b"%PDF-1.7\n" + bytes(200), 422, "PDF"),
    "text": (b"not an image", 422, "not an image"),
    "postscript": (encode(PHOTO, "EPS"), 422, "not an image"),
    **{
        f"truncated {name}": (file[: len(file) // 2], 422, "damaged")
        for name in ("jpeg orientation 1", "16-bit png", "webp", "heic", "avif", "bmp", "dicom", "transparent gif")
        for file in [TWINS[name].file]
    },
    "deflated dicom": (dicom(TWELVE_BIT, syntax=uid.DeflatedExplicitVRLittleEndian), 422, "not supported"),
    "over 25 MB": (encode(PHOTO) + bytes(25 * 2**20), 413, "25 MB"),
    "over 100 megapixels": (huge_png(10_001, 10_000), 413, "100 megapixels"),
    "far over 100 megapixels": (huge_png(60_000, 60_000), 413, "100 megapixels"),
    "huge dicom": (dicom(TWELVE_BIT, Rows=20_000, Columns=20_000), 413, "100 megapixels"),
}
