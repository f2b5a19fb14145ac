"""Loads a model from the Hugging Face hub or a folder, and says exactly which one it is."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import PROCESSOR_MAPPING, AutoConfig, AutoModelForImageTextToText
from transformers.utils.hub import cached_file

from groundglass.engine.attention import PACKED_ATTENTION
from groundglass.engine.families import FAMILIES, Family
from groundglass.engine.hardware import choose_device, choose_precision, reuse_freed_memory
from groundglass.engine.int8 import quantise_linears
from groundglass.errors import SetupError
from groundglass.settings import Precision, Settings


@dataclass(frozen=True)
class Checkpoint:
    name: str
    revision: str | None
    # The weights identify a model: a copy in a folder is the same one, and a fine-tune in place is not.
    weights_sha256: str
    precision: Precision


def load_family(settings: Settings) -> tuple[Family, Checkpoint]:
    device = choose_device(settings.device)
    name, revision = settings.model, settings.revision
    try:
        config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
        if config.model_type not in FAMILIES:
            raise SetupError(f"{name} is of type {config.model_type}. Supported types: {', '.join(FAMILIES)}.")
        adapter = FAMILIES[config.model_type]
        precision = choose_precision(settings.precision, device, adapter.int8_module is not None)
        # Pillow, even where torchvision is installed: the two resize differently.
        processor = without_video(PROCESSOR_MAPPING[type(config)]).from_pretrained(
            name, revision=revision, backend="pil"
        )
        model = AutoModelForImageTextToText.from_pretrained(
            name,
            revision=revision,
            dtype="float32" if precision == "int8" else precision,
            use_safetensors=True,
            attn_implementation={"text_config": PACKED_ATTENTION},
        )
        folder = Path(str(cached_file(name, "config.json", revision=revision, local_files_only=True))).parent
    except (OSError, ValueError) as error:
        raise SetupError(f"Cannot load the model {name}: {error}") from error
    if precision == "int8" and adapter.int8_module:
        quantise_linears(model.get_submodule(adapter.int8_module))
    if device.type == "cpu":
        reuse_freed_memory()
    family = adapter(model.to(device).eval(), processor, settings.tiling)
    commit = None if Path(name).is_dir() else folder.name
    return family, Checkpoint(name, commit, _hash_weights(folder), precision)


def without_video(processor_class: Any) -> Any:
    """The processor less its video part, which needs torchvision."""
    parts = [part for part in processor_class.get_attributes() if part != "video_processor"]
    return type(processor_class.__name__, (processor_class,), {"get_attributes": classmethod(lambda _: parts)})


def _hash_weights(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
