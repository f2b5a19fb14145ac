"""The first frame of a DICOM file, as a viewer shows it. No tag leaves this module."""

from io import BytesIO

import numpy as np
import pydicom
from numpy.typing import NDArray
from PIL import Image
from pydicom import pixels, uid

from groundglass.errors import InputError
from groundglass.images.colour import rescale
from groundglass.images.limits import check_pixels

# pydicom quotes tag values when it warns of invalid ones.
pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE


def read_dicom(data: bytes) -> tuple[Image.Image, int]:
    """Return the first frame and the number of frames."""
    # pydicom inflates such a file whole, before its size can be checked.
    if uid.DeflatedExplicitVRLittleEndian.encode() in data[:4096]:
        raise _unsupported(uid.DeflatedExplicitVRLittleEndian)
    dataset = pydicom.dcmread(BytesIO(data))
    if not any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise InputError("The DICOM file holds no image.")
    check_pixels(dataset.Columns, dataset.Rows)
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax in uid.MPEGTransferSyntaxes or not pixels.get_decoder(syntax).is_available:
        raise _unsupported(syntax)

    frame = pixels.pixel_array(dataset, index=0)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = pixels.apply_color_lut(frame, dataset)
        shown = rescale(colours, (0, np.iinfo(colours.dtype).max))
    elif frame.ndim == 3:
        shown = rescale(frame, (0, 2**dataset.BitsStored - 1))
    else:
        shown = _grey(frame, dataset)
    return Image.fromarray(shown), int(dataset.get("NumberOfFrames") or 1)


def _grey(frame: NDArray[np.number], dataset: pydicom.Dataset) -> NDArray[np.uint8]:
    _lift_first_frame_tags(dataset)
    values = pixels.apply_modality_lut(frame, dataset)
    bounds: tuple[float, float] | None = (0, 255) if values.dtype == np.uint8 else None
    if dataset.get("VOILUTSequence"):
        values = pixels.apply_voi(values.round().astype(np.int32), dataset)
        bounds = (0, 2 ** dataset.VOILUTSequence[0].LUTDescriptor[2] - 1)
    elif dataset.get("WindowCenter") is not None and dataset.get("WindowWidth"):
        values = pixels.apply_windowing(values, dataset)
        # The window's own ends are black and white, whether or not the data reaches them.
        black, white = pixels.apply_windowing(np.array([-np.inf, np.inf]), dataset)
        bounds = (black, white)
    grey = rescale(values, bounds)
    return 255 - grey if dataset.PhotometricInterpretation == "MONOCHROME1" else grey


def _lift_first_frame_tags(dataset: pydicom.Dataset) -> None:
    """Enhanced CT and MR keep rescale and window in functional groups, where pydicom does not look."""
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for group in dataset.get(groups, [])[:1]:
            for name in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                for tags in group.get(name, [])[:1]:
                    dataset.update(tags)


def _unsupported(syntax: uid.UID) -> InputError:
    return InputError(f"DICOM compression '{syntax.name}' is not supported. Export the image uncompressed.")
