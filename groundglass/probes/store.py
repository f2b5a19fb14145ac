"""The model store: the user's bundles laid over the shipped ones, and which of them serve."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock
from pydantic import BaseModel, TypeAdapter

from groundglass.errors import BundleError
from groundglass.files import write_atomically
from groundglass.probes.bundle import MANIFEST_FILE, Bundle, Manifest
from groundglass.probes.target import Target

SHIPPED = Path(str(files("groundglass_bundles")))
_HISTORY_FILE = "promotions.json"


class _Promotion(BaseModel):
    version: str
    model: str
    target: str


_HISTORY = TypeAdapter(list[_Promotion])


class Store:
    """For each target, the bundle promoted last serves. Only `root` is ever written to."""

    def __init__(self, root: Path, shipped: Path = SHIPPED) -> None:
        self.root = root
        self._beneath = [] if root.resolve() == shipped.resolve() else [shipped]

    def folders(self) -> dict[str, Path]:
        """Every bundle by version. A shipped one cannot be shadowed."""
        manifests = (path for root in (self.root, *self._beneath) for path in root.glob(f"[!.]*/{MANIFEST_FILE}"))
        return dict(sorted({path.parent.name: path.parent for path in manifests}.items()))

    def versions_for(self, target: Target) -> list[str]:
        """Oldest first, without those that are damaged."""
        manifests = []
        for folder in self.folders().values():
            with suppress(BundleError):
                manifests.append(Manifest.read(folder))
        return [
            each.version for each in sorted(manifests, key=lambda each: each.created) if each.target.key == target.key
        ]

    def serving_versions(self) -> dict[str, str]:
        """By target key."""
        return {promotion.target: promotion.version for promotion in self._history()}

    def load(self, version: str) -> Bundle:
        if not (folder := self.folders().get(version)):
            raise BundleError(f"There is no bundle {version!r} in {self.root}. See `groundglass probes list`.")
        return Bundle.load(folder)

    def serving(self, target: Target) -> Bundle | None:
        return self.load_serving(target) if target.key in self.serving_versions() else None

    def load_serving(self, target: Target) -> Bundle:
        """The bundle that serves this target. Without one, the error names how the closest differs."""
        history = self._history()
        problem = f"No probes serve {target.model}."
        if history:
            closest = max(
                reversed(history), key=lambda entry: (entry.target == target.key, entry.model == target.model)
            )
            bundle = self.load(closest.version)
            if not (differences := bundle.manifest.target.differences(target)):
                return bundle
            problem = f"Bundle {closest.version} was trained for something else: {'; '.join(differences)}."
        raise BundleError(
            f"{problem} Build a matching one with:\n  {_build_command(target)}\n"
            "Or set GROUNDGLASS_REQUIRE_PROBES=false, to serve with null scores and build one from audits."
        )

    def publish(self, bundle: Bundle) -> None:
        """Add a bundle, whole or not at all. Versions follow content, so one that exists is left as it is."""
        version = bundle.manifest.version
        with self._locked(), TemporaryDirectory(prefix=".", dir=self.root) as staging:
            if version not in self.folders():
                folder = Path(staging, version)
                folder.mkdir()
                bundle.write(folder)
                folder.rename(self.root / version)

    def promote(self, version: str) -> Manifest:
        manifest = self.load(version).manifest
        target = manifest.target
        with self._locked():
            if self.serving_versions().get(target.key) != version:
                promotion = _Promotion(version=version, model=target.model, target=target.key)
                self._save_history([*_read_history(self.root), promotion])
        return manifest

    def rollback(self, model: str) -> Manifest:
        """Undo the model's last promotion, and return the bundle that serves again."""
        with self._locked():
            own = _read_history(self.root)
            indices = [index for index, promotion in enumerate(own) if promotion.model == model]
            if not indices:
                raise BundleError(f"Nothing to roll back: {self.root} has no promotion for {model}.")
            undone = own.pop(indices[-1])
            earlier = [promotion for promotion in self._history(own) if promotion.target == undone.target]
            if not earlier:
                raise BundleError(f"Nothing to roll back to: no bundle served {model} before {undone.version}.")
            manifest = self.load(earlier[-1].version).manifest
            self._save_history(own)
        return manifest

    def _history(self, own: list[_Promotion] | None = None) -> list[_Promotion]:
        shipped = [promotion for root in self._beneath for promotion in _read_history(root)]
        return shipped + (_read_history(self.root) if own is None else own)

    def _save_history(self, history: list[_Promotion]) -> None:
        write_atomically(self.root / _HISTORY_FILE, _HISTORY.dump_json(history, indent=2) + b"\n")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self.root.mkdir(parents=True, exist_ok=True)
        with FileLock(self.root / ".lock"):
            yield


def _read_history(root: Path) -> list[_Promotion]:
    path = root / _HISTORY_FILE
    try:
        return _HISTORY.validate_json(path.read_bytes()) if path.exists() else []
    except ValueError:
        raise BundleError(f"{path} is damaged. Delete it, then promote the bundles that should serve.") from None


def _build_command(target: Target) -> str:
    tiling = " GROUNDGLASS_TILING=true" if target.preprocessing.get("tiling") else ""
    return f"GROUNDGLASS_MODEL={shlex.quote(target.model)}{tiling} python -m training.build --data QUESTIONS.jsonl"
