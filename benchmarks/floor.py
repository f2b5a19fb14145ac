"""The least time that a request's arithmetic and memory traffic take, at the best rates that this CPU reaches."""

import timeit
from collections.abc import Callable
from functools import partial

import torch
from torch import nn
from transformers import AutoConfig

from groundglass.engine.hardware import choose_backend, choose_precision
from groundglass.engine.packed_linear import PackedLinear
from groundglass.settings import Settings

# One tile with a typical question, and the same photograph in 13 tiles.
PROMPTS = {1: 95, 13: 890}
ROWS, WIDTH, OUTPUTS = 1024, 768, 3072
OPERATIONS = 2 * ROWS * WIDTH * OUTPUTS
WEIGHT_BYTES = 2


@torch.inference_mode()
def main() -> None:
    settings, cpu = Settings(), torch.device("cpu")
    dtype: torch.dtype = getattr(torch, choose_precision(settings.precision, cpu))
    rate, bandwidth = _product_rate(dtype), _bandwidth(dtype)
    tower_rate = _int8_rate() if choose_backend(settings, cpu, compilable=True) == "openvino-int8" else rate
    print(f"{dtype}: {rate / 1e9:.0f} GFLOP/s, {tower_rate / 1e9:.0f} in the tower; memory {bandwidth / 1e9:.0f} GB/s")
    config = AutoConfig.from_pretrained(settings.model)
    vision, text = config.vision_config, config.text_config
    patches = (vision.image_size // vision.patch_size) ** 2
    width = vision.hidden_size
    tower = 2 * patches * vision.num_hidden_layers * width * (4 * width + 2 * vision.intermediate_size)
    attention = 4 * patches**2 * vision.num_hidden_layers * width
    shared = text.num_key_value_heads * text.head_dim
    weights = (
        text.num_hidden_layers * text.hidden_size * (2 * text.hidden_size + 2 * shared + 3 * text.intermediate_size)
    )
    step = WEIGHT_BYTES * (weights + text.vocab_size * text.hidden_size) / bandwidth
    image, token = tower / tower_rate + attention / rate, 2 * weights / rate
    print(f"A tile takes {image:.2f} s, a prompt token {1000 * token:.2f} ms and a decoding step {1000 * step:.0f} ms")
    for tiles, tokens in PROMPTS.items():
        print(f"Tiles {tiles}, prompt {tokens}, one step: {tiles * image + tokens * token + step:.2f} s")


def _product_rate(dtype: torch.dtype) -> float:
    """The better of PyTorch's own product and the packed one."""
    layer, rows = _layer(dtype), torch.randn(ROWS, WIDTH, dtype=dtype)
    return OPERATIONS / min(_best(partial(each, rows)) for each in (layer, PackedLinear(layer)))


def _int8_rate() -> float:
    weights = torch.ops.onednn.qlinear_prepack(torch.ones(OUTPUTS, WIDTH, dtype=torch.int8), None)
    rows = torch.ones(ROWS, WIDTH, dtype=torch.uint8)
    inputs = (rows, 1.0, 0, weights, torch.ones(OUTPUTS), torch.zeros(OUTPUTS, dtype=torch.long))
    outputs: tuple[object, ...] = (None, 1.0, 0, torch.float32, "none", [], "")
    return OPERATIONS / _best(lambda: torch.ops.onednn.qlinear_pointwise(*inputs, *outputs))


def _bandwidth(dtype: torch.dtype) -> float:
    # Far more than any cache holds.
    layers = [PackedLinear(_layer(dtype)) for _ in range(150)]
    row = torch.randn(1, WIDTH, dtype=dtype)
    return WEIGHT_BYTES * WIDTH * OUTPUTS * len(layers) / _best(lambda: [layer(row) for layer in layers])


def _layer(dtype: torch.dtype) -> nn.Linear:
    """With 16-bit weights, as in a checkpoint."""
    return nn.Linear(WIDTH, OUTPUTS, bias=False, dtype=torch.bfloat16).to(dtype)


def _best(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=50))


if __name__ == "__main__":
    main()
