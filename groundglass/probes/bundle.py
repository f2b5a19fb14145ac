"""A bundle: a folder with the probes' arrays and a manifest that says what they are for."""

import hashlib
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path
from typing import Any
from uuid import UUID

import joblib
import numpy as np
from pydantic import BaseModel, JsonValue

from groundglass.errors import BundleError
from groundglass.files import write_atomically
from groundglass.probes.card import model_card
from groundglass.probes.features import Features
from groundglass.probes.metrics import Metrics
from groundglass.probes.scores import Probes
from groundglass.probes.target import Target

BUNDLE_FORMAT = 2
MANIFEST_FILE = "manifest.json"
ARRAYS_FILE = "probes.joblib"
REFERENCE_FILE = "reference.npz"
CARD_FILE = "README.md"


class Source(BaseModel):
    file: str
    sha256: str
    questions: int
    chat_questions: int
    images: int
    # How many of the questions, of either kind, were labelled without variants.
    mirage_only: int = 0


class Provenance(BaseModel):
    """How the probes were made. Unlike the target, none of it stops them from serving."""

    precision: str
    backend: str
    judge: str
    perturbations: dict[str, JsonValue]
    data: list[Source]
    credits: str
    # By score, where it is not the default fit's.
    families: dict[str, str] = {}
    # For a refresh: the bundle that it started from, and the newest audit that it learned from.
    parent: str | None = None
    last_audit: UUID | None = None


class _Versioned(BaseModel):
    format_version: int


class Manifest(_Versioned):
    version: str
    created: datetime
    target: Target
    provenance: Provenance
    features: list[str]
    metrics: Metrics
    sha256: str
    reference_sha256: str | None = None
    # The scores of the test inputs, which are stored with the arrays.
    test_vectors: dict[str, list[float]]

    @classmethod
    def read(cls, folder: Path) -> Manifest:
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
    # Labelled features that a refresh must not get worse on. Serving has no use for them.
    reference: bytes | None = None

    @classmethod
    def create(
        cls,
        probes: Probes,
        test_inputs: Features,
        target: Target,
        provenance: Provenance,
        metrics: Metrics,
        reference: bytes | None = None,
    ) -> Bundle:
        # Only dicts and arrays, so that no upgrade of ours or of scikit-learn can change what loads.
        file = BytesIO()
        joblib.dump({"probes": asdict(probes), "test_inputs": test_inputs}, file)
        checksum = hashlib.sha256(file.getvalue()).hexdigest()
        created = datetime.now(UTC).replace(microsecond=0)
        identity = hashlib.sha256(f"{checksum} {target.key} {provenance.model_dump_json()}".encode()).hexdigest()
        manifest = Manifest(
            format_version=BUNDLE_FORMAT,
            version=f"{created:%Y%m%d}-{identity[:8]}",
            created=created,
            target=target,
            provenance=provenance,
            features=probes.feature_names,
            metrics=metrics,
            sha256=checksum,
            reference_sha256=hashlib.sha256(reference).hexdigest() if reference else None,
            test_vectors={name: scores.tolist() for name, scores in probes.score(test_inputs)._asdict().items()},
        )
        return cls(manifest, probes, file.getvalue(), reference)

    @classmethod
    def load(cls, folder: Path) -> Bundle:
        manifest = Manifest.read(folder)
        # Checked before loading, because loading runs whatever the file says.
        arrays = _checked(folder, ARRAYS_FILE, manifest.sha256)
        try:
            stored: dict[str, Any] = joblib.load(BytesIO(arrays))
            probes = Probes.from_plain(stored["probes"])
            scored = probes.score(stored["test_inputs"])
        except Exception as error:
            # Unpickling raises nearly every type.
            raise _damaged(folder, f"{ARRAYS_FILE} holds no probes ({type(error).__name__})") from None
        for name, scores in scored._asdict().items():
            expected = manifest.test_vectors.get(name, [])
            if len(expected) != len(scores) or not np.allclose(scores, expected, rtol=0, atol=1e-6):
                raise _damaged(folder, f"its test vectors give other {name} scores than the manifest's")
        # Whoever passes a bundle on may leave the reference out, because it is derived from their images.
        if manifest.reference_sha256 and (folder / REFERENCE_FILE).exists():
            return cls(manifest, probes, arrays, _checked(folder, REFERENCE_FILE, manifest.reference_sha256))
        return cls(manifest, probes, arrays)

    def write(self, folder: Path) -> None:
        write_atomically(folder / ARRAYS_FILE, self.arrays)
        if self.reference:
            write_atomically(folder / REFERENCE_FILE, self.reference)
        write_atomically(folder / CARD_FILE, model_card(self.manifest).encode())
        write_atomically(folder / MANIFEST_FILE, self.manifest.model_dump_json(indent=2).encode() + b"\n")


def _checked(folder: Path, name: str, sha256: str) -> bytes:
    try:
        data = (folder / name).read_bytes()
    except OSError as error:
        raise _damaged(folder, f"{name} cannot be read ({error.strerror})") from None
    if hashlib.sha256(data).hexdigest() != sha256:
        raise _damaged(folder, f"the checksum of {name} is not the manifest's")
    return data


def _damaged(folder: Path, cause: str) -> BundleError:
    return BundleError(f"Bundle {folder} is damaged: {cause}. Restore it, or run `groundglass probes rollback`.")
