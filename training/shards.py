"""Labels and features on disk: one folder per recipe, and in it atomic shards of one image each."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open

from groundglass.errors import DataError
from groundglass.files import Location, locate, write_atomically
from groundglass.images.drawn import CONTENT_FREE_KINDS
from groundglass.images.perturbations import PERTURBATIONS
from groundglass.labeller import LABELLED_TOKENS, Labeller
from groundglass.labels import Observation
from groundglass.probes.features import Features
from groundglass.probes.target import Target
from groundglass.prompts import Question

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


class Shards[R]:
    def __init__(self, root: Location, recipe: dict[str, Any], records: TypeAdapter[list[R]]) -> None:
        self.recipe, self._records = recipe, records
        text = json.dumps(recipe, indent=2, sort_keys=True).encode()
        self.folder = root / hashlib.sha256(text).hexdigest()[:16]
        # Shards hold the user's questions.
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(self.folder / "recipe.json", text)
        self._names: dict[str, set[str]] = defaultdict(set)
        for path in self.folder.glob("*.safetensors"):
            self._names[path.name.partition("-")[0]].add(path.name)

    def write(self, image: str, rows: Sequence[tuple[R, Features]]) -> None:
        records = self._records.dump_json([record for record, _ in rows])
        tensors = {name: np.stack([features[name] for _, features in rows]) for name in rows[0][1]}
        name = f"{image}-{hashlib.sha256(records).hexdigest()[:8]}.safetensors"
        data = safetensors.numpy.save(tensors, {"records": records.decode()})
        write_atomically(self.folder / name, data, private=True)
        self._names[image].add(name)

    def read(self, image: str, feature_names: Sequence[str] | None = ()) -> Iterator[tuple[R, Features]]:
        """Every stored row of an image, with only the named features, or for None with all."""
        for path in (self.folder / name for name in sorted(self._names[image])):
            local = path if isinstance(path, Path) else fsspec.open_local(f"simplecache::{path}")
            try:
                with safe_open(local, "numpy") as shard:
                    records = self._records.validate_json(shard.metadata()["records"])
                    names = shard.keys() if feature_names is None else feature_names
                    tensors = {name: shard.get_tensor(name) for name in names}
            except (SafetensorError, ValueError) as error:
                raise DataError(f"{path} is damaged ({error}). Delete it to label that image again.") from None
            for row, record in enumerate(records):
                yield record, {name: tensor[row] for name, tensor in tensors.items()}


def distinct_rows(
    shards: Shards[Record], image: str, feature_names: Sequence[str] = ()
) -> list[tuple[Record, Features]]:
    """Each once, even if two builds both stored it. An answer with variants replaces one without."""
    rows: dict[Question | bool, tuple[Record, Features]] = {}
    for record, features in shards.read(image, feature_names):
        key = record.content_free if isinstance(record, Drawn) else record.question
        if key not in rows or (isinstance(record, Observation) and record.has_variants):
            rows[key] = record, features
    return list(rows.values())


def stored_observations(shards: Shards[Record], image: str) -> dict[Question, Observation]:
    return {record.question: record for record, _ in distinct_rows(shards, image) if isinstance(record, Observation)}


def label_shards(labeller: Labeller) -> Shards[Record]:
    return Shards(locate(labeller.engine.settings.labels_location), _recipe(labeller), TypeAdapter(list[Record]))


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
