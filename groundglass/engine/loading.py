"""Loads a model from the Hugging Face hub or a folder, and says exactly which one it is."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import PROCESSOR_MAPPING, AutoConfig, AutoModelForImageTextToText
from transformers.utils.hub import cached_file

from groundglass.engine import hardware
from groundglass.engine.attention import PACKED_ATTENTION
from groundglass.engine.families import FAMILIES, Family, Idefics3
from groundglass.engine.packed_linear import PackedLinear, pack_linears
from groundglass.errors import SetupError
from groundglass.settings import Backend, Precision, Settings
from groundglass.threads import in_daemon_thread


@dataclass(frozen=True)
class Checkpoint:
    name: str
    revision: str | None
    # The weights identify a model: a copy in a folder is the same one, and a fine-tune in place is not.
    weights_sha256: str
    precision: Precision
    backend: Backend


def load_family(settings: Settings) -> tuple[Family, Checkpoint]:
    hardware.limit_kernel_caches()
    device = hardware.choose_device(settings.device)
    precision = hardware.choose_precision(settings.precision, device)
    if device.type == "cuda":
        hardware.keep_float32_exact()
    name, revision = settings.model, settings.revision
    try:
        config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
        if config.model_type not in FAMILIES:
            raise SetupError(f"{name} is of type {config.model_type}. Supported types: {', '.join(FAMILIES)}.")
        adapter = FAMILIES[config.model_type]
        backend = hardware.choose_backend(settings, device, compilable=adapter is Idefics3)
        # Pillow, even where torchvision is installed: the two resize differently.
        processor = without_video(PROCESSOR_MAPPING[type(config)]).from_pretrained(
            name, revision=revision, backend="pil"
        )
        model = AutoModelForImageTextToText.from_pretrained(
            name,
            revision=revision,
            dtype=precision,
            use_safetensors=True,
            attn_implementation={"text_config": PACKED_ATTENTION},
            **hardware.choose_placement(device),
        )
        folder = Path(str(cached_file(name, "config.json", revision=revision, local_files_only=True))).parent
    except (OSError, ValueError) as error:
        raise SetupError(f"Cannot load the model {name}: {error}") from error
    family = adapter(model.eval(), processor, settings.tiling)
    # Beside the tower's compilation, since each takes seconds on one core.
    tuning = (
        in_daemon_thread(lambda: _tune_decoder(model)) if hardware.runs_natively_on_x86(precision, device) else None
    )
    weights_sha256 = _hash_weights(folder)
    if isinstance(family, Idefics3) and backend != "torch":
        from groundglass.engine.vision.compiled import CompiledTower

        options = (getattr(torch, precision), backend == "openvino-int8", weights_sha256)
        family.compile_tower(lambda tower: CompiledTower(tower, *options, settings.data_dir / "compiled"))
    if tuning:
        tuning.result()
        # Any weight left in place would keep the whole checkpoint mapped in memory.
        for weight in model.parameters():
            weight.data = weight.data.clone()
    if device.type == "cpu":
        hardware.reuse_freed_memory()
    commit = None if Path(name).is_dir() else folder.name
    return family, Checkpoint(name, commit, weights_sha256, precision, backend)


def _tune_decoder(model: Any) -> None:
    """Only products gain from bfloat16 on a CPU. The residual stream and attention are more exact in float32."""
    decoder = model.get_decoder()
    pack_linears(decoder.layers)
    model.set_output_embeddings(PackedLinear(model.get_output_embeddings()))
    decoder.layers.float()
    decoder.norm.float()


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
