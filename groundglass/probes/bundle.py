"""A bundle: a folder with the probes' arrays and a manifest that says what they are for."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import joblib
import numpy as np
from pydantic import BaseModel, JsonValue

from groundglass.errors import BundleError
from groundglass.files import write_atomically
from groundglass.probes.linear import LinearProbe, Probes
from groundglass.probes.target import Target

if TYPE_CHECKING:
    from groundglass.probes.features import Features

BUNDLE_FORMAT = 1
MANIFEST_FILE = "manifest.json"
ARRAYS_FILE = "probes.joblib"


class Source(BaseModel):
    file: str
    sha256: str
    questions: int
    images: int


class Result(BaseModel):
    """One score on one set of held-out rows. A figure is None where the rows have a single class."""

    score: str
    data: str
    rows: int
    positive_share: float
    auroc: float | None
    auroc_interval: tuple[float, float] | None
    output_statistic: str
    output_statistic_auroc: float | None
    calibration_error: float


class Metrics(BaseModel):
    training_images: int
    held_out_images: int
    results: list[Result]
    undecided_share: float
    content_free_flagged: float
    sparse_taken_for_content_free: float


class Provenance(BaseModel):
    """How the probes were made. Unlike the target, none of it stops them from serving."""

    precision: str
    backend: str
    perturbations: dict[str, JsonValue]
    data: list[Source]


class _Versioned(BaseModel):
    format_version: int


class Manifest(_Versioned):
    version: str
    created: datetime
    target: Target
    provenance: Provenance
    features: dict[str, list[str]]
    metrics: Metrics
    sha256: str
    # The scores of the test inputs, which are stored with the arrays.
    test_vectors: dict[str, list[float]]

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        try:
            text = (folder / MANIFEST_FILE).read_bytes()
            if (found := _Versioned.model_validate_json(text).format_version) > BUNDLE_FORMAT:
                raise BundleError(f"Bundle {folder} has format {found}. Upgrade Groundglass to use it.")
            return cls.model_validate_json(text)
        except (OSError, ValueError) as error:
            raise _damaged(folder, f"its manifest cannot be read ({error})") from None


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    probes: Probes
    arrays: bytes

    @classmethod
    def create(
        cls, probes: Probes, test_inputs: "Features", target: Target, provenance: Provenance, metrics: Metrics
    ) -> "Bundle":
        # Only dicts and arrays, so that no upgrade of ours or of scikit-learn can change what loads.
        plain = {name: {"weights": probe.weights, "bias": probe.bias} for name, probe in probes._asdict().items()}
        file = BytesIO()
        joblib.dump({"probes": plain, "test_inputs": test_inputs}, file)
        checksum = hashlib.sha256(file.getvalue()).hexdigest()
        created = datetime.now(UTC).replace(microsecond=0)
        manifest = Manifest(
            format_version=BUNDLE_FORMAT,
            version=f"{created:%Y%m%d}-{hashlib.sha256((checksum + target.key).encode()).hexdigest()[:8]}",
            created=created,
            target=target,
            provenance=provenance,
            features={name: list(probe.weights) for name, probe in probes._asdict().items()},
            metrics=metrics,
            sha256=checksum,
            test_vectors={name: scores.tolist() for name, scores in probes.score(test_inputs)._asdict().items()},
        )
        return cls(manifest, probes, file.getvalue())

    @classmethod
    def load(cls, folder: Path) -> "Bundle":
        manifest = Manifest.read(folder)
        try:
            arrays = (folder / ARRAYS_FILE).read_bytes()
        except OSError as error:
            raise _damaged(folder, f"{ARRAYS_FILE} cannot be read ({error.strerror})") from None
        # Before loading, because loading runs whatever the file says.
        if hashlib.sha256(arrays).hexdigest() != manifest.sha256:
            raise _damaged(folder, f"the checksum of {ARRAYS_FILE} is not the manifest's")
        stored: dict[str, Any] = joblib.load(BytesIO(arrays))
        probes = Probes(**{name: LinearProbe(**fields) for name, fields in stored["probes"].items()})
        for name, scores in probes.score(stored["test_inputs"])._asdict().items():
            expected = manifest.test_vectors.get(name, [])
            if len(expected) != len(scores) or not np.allclose(scores, expected, rtol=0, atol=1e-6):
                raise _damaged(folder, f"its test vectors give other {name} scores than the manifest's")
        return cls(manifest, probes, arrays)

    def write(self, folder: Path) -> None:
        write_atomically(folder / ARRAYS_FILE, self.arrays)
        write_atomically(folder / MANIFEST_FILE, self.manifest.model_dump_json(indent=2).encode() + b"\n")


def _damaged(folder: Path, cause: str) -> BundleError:
    return BundleError(f"Bundle {folder} is damaged: {cause}. Restore it, or run `groundglass probes rollback`.")
