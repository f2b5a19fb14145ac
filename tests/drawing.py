"""Test images, and the files that people really send of them."""

import struct
import zlib
from io import BytesIO

import numpy as np
import pillow_heif
import skimage.data
from PIL import Image, ImageCms, ImageDraw
from pydicom import Dataset, FileMetaDataset, uid
from sklearn.datasets import load_sample_image


def photograph(name="flower.jpg"):
    return Image.fromarray(load_sample_image(name))


def astronaut():
    """Most of the shipped probes' photographs show people, so this one is familiar to them and the flower is not."""
    return Image.fromarray(skimage.data.astronaut())


def shapes(seed, size=(64, 48)):
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", size, tuple(rng.integers(256, size=3).tolist()))
    for _ in range(6):
        corner = rng.uniform(0, 0.7, 2) * size
        box = [*corner, *(corner + rng.uniform(0.1, 0.5, 2) * size)]
        ImageDraw.Draw(image).ellipse(box, tuple(rng.integers(256, size=3).tolist()))
    return image


def encode(image, format="PNG", **options):
    file = BytesIO()
    if format == "HEIC":
        pillow_heif.from_pillow(image).save(file, **options)
    else:
        image.save(file, format, **options)
    return file.getvalue()


def dicom(pixels, photometric="MONOCHROME2", syntax=uid.ExplicitVRLittleEndian, **tags):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.PatientName = "Secret^Name"
    dataset.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    dataset.update(tags)
    if syntax == uid.RLELossless:
        dataset.compress(syntax)
    dataset.file_meta.TransferSyntaxUID = syntax
    file = BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def swapped_profile():
    """An ICC profile whose red primary is sRGB's blue, and the other way round."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"tXYZ").replace(b"bXYZ", b"rXYZ").replace(b"tXYZ", b"bXYZ")
    return profile.replace("sRGB".encode("utf-16-be"), "BGR ".encode("utf-16-be"))


def huge_png(width, height):
    """Claims a size without holding the pixels, so that only a check before decoding can give the right error."""
    data = encode(Image.new("L", (1, 1)))
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
