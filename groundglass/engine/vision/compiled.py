"""Exports a vision tower into an OpenVINO graph, keeps that between starts, and runs it tile by tile."""

import hashlib
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import openvino
import torch
import transformers
from torch import Tensor

from groundglass.engine.families import Tower
from groundglass.engine.hardware import has_vnni
from groundglass.engine.vision import int8
from groundglass.errors import SetupError

_GRAPH_FILE = "tower.xml"


class CompiledTower:
    def __init__(self, tower: Tower, dtype: torch.dtype, quantise: bool, weights_sha256: str, cache: Path) -> None:
        # A change to anything that shapes the graph leaves the stored one behind.
        recipe = [weights_sha256, tower.description, dtype, quantise and Path(int8.__file__).read_text("utf-8")]
        recipe += [has_vnni(), *(library.__version__ for library in (openvino, torch, transformers))]
        folder = cache / hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]
        try:
            if not folder.exists():
                _store(tower, quantise, folder)
        except OSError as error:
            raise SetupError(f"Cannot write to {cache}: {error.strerror}. Set GROUNDGLASS_DATA_DIR.") from None
        options = {
            "INFERENCE_PRECISION_HINT": "bf16" if dtype == torch.bfloat16 else "f32",
            # It takes turns with PyTorch on the same cores.
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "ENABLE_CPU_PINNING": False,
        }
        try:
            self._request = openvino.Core().compile_model(folder / _GRAPH_FILE, "CPU", options).create_infer_request()
        except RuntimeError as error:
            raise SetupError(f"Cannot load {folder}. Delete it to compile the vision tower again.") from error

    def __call__(self, tiles: Tensor) -> Tensor:
        return torch.cat(list(map(self._encode, tiles)))

    def interrupt(self) -> None:
        """From another thread: a call that is running raises."""
        self._request.cancel()

    def _encode(self, tile: Tensor) -> Tensor:
        # Not `infer`, which cannot be cancelled.
        self._request.start_async(tile[None].numpy())
        self._request.wait()
        return torch.from_numpy(self._request.get_output_tensor().data[0].copy())


def _store(tower: Tower, quantise: bool, folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=folder.parent) as staging:
        tile = torch.zeros(1, *tower.tile_shape)
        with torch.no_grad():
            exported = torch.export.export(tower.float().eval(), (tile,))
            graph = openvino.convert_model(exported, input=list(tile.shape))
        if quantise:
            int8.quantise_linears(graph, tower.patches, has_vnni())
        staged = Path(staging, folder.name)
        openvino.save_model(graph, staged / _GRAPH_FILE, compress_to_fp16=False)
        # Another process may have stored the same graph meanwhile.
        with suppress(OSError):
            staged.rename(folder)
