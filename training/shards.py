"""Labels and features on disk: one folder per recipe, and in it atomic shards of one image each."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open

from groundglass.errors import DataError
from groundglass.files import write_atomically
from groundglass.images.drawn import CONTENT_FREE_KINDS
from groundglass.images.perturbations import PERTURBATIONS
from groundglass.labeller import LABELLED_TOKENS, Labeller
from groundglass.labels import Observation
from groundglass.probes.features import Features
from groundglass.probes.target import Target

LABEL_FORMAT = 1


@dataclass(frozen=True)
class Drawn:
    """A question asked of a drawn image in the real one's place."""

    kind: str
    reply: str

    @property
    def content_free(self) -> bool:
        return self.kind in CONTENT_FREE_KINDS


Record = Observation | Drawn
_RECORDS = TypeAdapter(list[Record])


class Shards:
    def __init__(self, root: Path, labeller: Labeller) -> None:
        self.recipe = _recipe(labeller)
        recipe = json.dumps(self.recipe, indent=2, sort_keys=True).encode()
        self.folder = root / hashlib.sha256(recipe).hexdigest()[:16]
        # Shards hold the user's questions.
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(self.folder / "recipe.json", recipe)
        self._paths: dict[str, set[Path]] = defaultdict(set)
        for path in self.folder.glob("*.safetensors"):
            self._paths[path.name.partition("-")[0]].add(path)

    def write(self, image: str, rows: Sequence[tuple[Record, Features]]) -> None:
        records = _RECORDS.dump_json([record for record, _ in rows])
        tensors = {name: np.stack([features[name] for _, features in rows]) for name in rows[0][1]}
        path = self.folder / f"{image}-{hashlib.sha256(records).hexdigest()[:8]}.safetensors"
        write_atomically(path, safetensors.numpy.save(tensors, {"records": records.decode()}), private=True)
        self._paths[image].add(path)

    def read(self, image: str, feature_names: Sequence[str] = ()) -> Iterator[tuple[Record, Features]]:
        """Every stored row of an image, with only the named features."""
        for path in sorted(self._paths[image]):
            try:
                with safe_open(path, "numpy") as shard:
                    records = _RECORDS.validate_json(shard.metadata()["records"])
                    tensors = {name: shard.get_tensor(name) for name in feature_names}
            except (SafetensorError, ValueError) as error:
                raise DataError(f"{path} is damaged ({error}). Delete it to label that image again.") from None
            for row, record in enumerate(records):
                yield record, {name: tensor[row] for name, tensor in tensors.items()}


def _recipe(labeller: Labeller) -> dict[str, object]:
    """Everything that labels depend on. Changing any of it starts a new folder."""
    engine = labeller.engine
    return Target.of(engine).essentials | {
        "format": LABEL_FORMAT,
        "precision": engine.precision,
        "backend": engine.backend,
        "max_tokens": LABELLED_TOKENS,
        "judge": labeller.judge.name,
        "perturbations": list(PERTURBATIONS),
        "strengths": asdict(labeller.strengths),
        "sites": [str(site) for site in labeller.sites],
    }
