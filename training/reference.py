"""A bundle's reference set: a sample of held-out rows, small enough to ship, that a refresh must not get worse on."""

from io import BytesIO

import numpy as np

from groundglass.probes.features import OUTPUT_STATISTICS
from training.table import CONTENT_FREE, SPARSE, Table

REFERENCE = "reference"
REAL_ROWS, DRAWN_ROWS_OF_A_KIND = 240, 30
# Hidden states are rounded to this share of their spread, which compresses to about five bits a value.
_STEP = 1 / 8


def pack_reference(held_out: Table) -> bytes:
    """It has no text and no hash of an image."""
    _, images = np.unique(held_out.images, return_inverse=True)
    drawn = [np.flatnonzero(held_out.sources == kind)[:DRAWN_ROWS_OF_A_KIND] for kind in (CONTENT_FREE, SPARSE)]
    real = np.random.default_rng(0).permutation(np.flatnonzero(held_out.has("consistency")))
    # Every image's first row, then every image's second, and so on.
    by_image = real[np.argsort(images[real], kind="stable")]
    turns = np.arange(len(real)) - np.searchsorted(images[by_image], images[by_image])
    rows = np.sort(np.concatenate([by_image[np.argsort(turns, kind="stable")[:REAL_ROWS]], *drawn]))
    sample = held_out[rows]
    arrays = {"images": images[rows], "sources": np.where(sample.has("consistency"), REFERENCE, sample.sources)}
    arrays |= {f"label/{name}": column for name, column in sample.labels.items()}
    for name, matrix in sample.features.items():
        if name in OUTPUT_STATISTICS:
            arrays[f"exact/{name}"] = matrix
            continue
        mean = matrix.mean(axis=0)
        step = np.maximum(_STEP * matrix.std(axis=0), np.abs(matrix - mean).max(axis=0) / 127) + np.float32(1e-12)
        arrays |= {
            f"steps/{name}": ((matrix - mean) / step).round().astype(np.int8),
            f"scale/{name}": np.array([mean, step]),
        }
    file = BytesIO()
    np.savez_compressed(file, allow_pickle=False, **arrays)
    return file.getvalue()


def unpack_reference(data: bytes) -> Table:
    with np.load(BytesIO(data), allow_pickle=False) as file:
        arrays = dict(file)

    def under(kind: str) -> dict[str, np.ndarray]:
        return {name.partition("/")[2]: array for name, array in arrays.items() if name.startswith(f"{kind}/")}

    scales = under("scale")
    hidden = {name: scales[name][0] + scales[name][1] * steps for name, steps in under("steps").items()}
    # Numbered anew, so that they spread over the folds.
    images = np.array([f"{number:x}" for number in arrays["images"]])
    return Table(under("exact") | hidden, under("label"), images, arrays["sources"], np.full(len(images), "", object))
