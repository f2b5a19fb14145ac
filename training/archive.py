"""Compact labels: the model's answers by id, without questions, images or features.

With them a build runs the model on the original images alone, which is about a tenth of the work.
"""

import hashlib
import json
import lzma
from pathlib import Path
from typing import Any

from pydantic import BaseModel, JsonValue, TypeAdapter

from groundglass.errors import DataError
from groundglass.files import write_atomically
from groundglass.labels import Observation
from groundglass.prompts import Question

ARCHIVE_FORMAT = 2
_OBSERVATION = TypeAdapter(Observation)


class _Contents(BaseModel):
    format_version: int
    recipe: dict[str, JsonValue]
    answers: dict[str, dict[str, JsonValue]]


class Archive:
    def __init__(self, path: Path, recipe: dict[str, Any]) -> None:
        """An absent file is an empty archive."""
        self._path = path
        # The answers do not depend on which activations were captured, or on how shards store them.
        own = {name: value for name, value in recipe.items() if name not in ("sites", "format")}
        self._contents = _Contents(format_version=ARCHIVE_FORMAT, recipe=own, answers={})
        if not path.parent.is_dir():
            raise DataError(f"Cannot keep labels in {path}: its folder does not exist.")
        if not path.exists():
            return
        try:
            self._contents = _Contents.model_validate_json(lzma.decompress(path.read_bytes()))
        except OSError, ValueError, lzma.LZMAError:
            raise DataError(f"{path} is not a file of labels, or is damaged.") from None
        if self._contents.format_version > ARCHIVE_FORMAT:
            raise DataError(f"{path} has format {self._contents.format_version}. Upgrade Groundglass to use it.")
        stored = self._contents.recipe
        if differences := [
            f"{name} {stored.get(name)}, not {own[name]}" for name in own if stored.get(name) != own[name]
        ]:
            raise DataError(
                f"The labels in {path} were made with {'; '.join(differences)}. Match that, or drop --labels."
            )

    def get(self, image: str, question: Question) -> Observation | None:
        fields = self._contents.answers.get(_id(image, question))
        return None if fields is None else _OBSERVATION.validate_python({**fields, "question": question})

    def add(self, image: str, observation: Observation) -> None:
        text = _OBSERVATION.dump_json(observation, exclude={"question"})
        # Further digits are rounding noise, and would triple the file.
        fields = json.loads(text, parse_float=lambda number: float(f"{float(number):.4g}"))
        self._contents.answers[_id(image, observation.question)] = fields

    def save(self) -> None:
        self._contents.format_version = ARCHIVE_FORMAT
        write_atomically(self._path, lzma.compress(self._contents.model_dump_json().encode()))


def _id(image: str, question: Question) -> str:
    text = f"{question.style} {question.system}\0{question.prompt}"
    return f"{image[:16]}-{hashlib.sha256(text.encode()).hexdigest()[:12]}"
