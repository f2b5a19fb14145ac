"""The least time that a request's arithmetic and memory traffic take, at the best rates that this CPU reaches."""

import timeit
from collections.abc import Callable

import torch
from torch import nn
from transformers import AutoConfig

from groundglass.engine.packed_linear import PackedLinear
from groundglass.settings import Settings

# One tile with a typical question, and the same photograph in 13 tiles.
PROMPTS = {1: 95, 13: 890}
ROWS, WIDTH, OUTPUTS = 1024, 768, 3072


@torch.inference_mode()
def main() -> None:
    bfloat16, int8, bandwidth = _rates()
    print(f"bfloat16 {bfloat16 / 1e9:.0f} GFLOP/s, int8 {int8 / 1e9:.0f} GOP/s, memory {bandwidth / 1e9:.0f} GB/s")
    config = AutoConfig.from_pretrained(Settings().model)
    vision, text = config.vision_config, config.text_config
    patches = (vision.image_size // vision.patch_size) ** 2
    width = vision.hidden_size
    tower = 2 * patches * vision.num_hidden_layers * width * (4 * width + 2 * vision.intermediate_size)
    attention = 4 * patches**2 * vision.num_hidden_layers * width
    shared = text.num_key_value_heads * text.head_dim
    weights = (
        text.num_hidden_layers * text.hidden_size * (2 * text.hidden_size + 2 * shared + 3 * text.intermediate_size)
    )
    step = 2 * (weights + text.vocab_size * text.hidden_size) / bandwidth
    print(f"A decoding step reads the weights in {1000 * step:.0f} ms")
    for tiles, tokens in PROMPTS.items():
        rest = (tiles * attention + 2 * tokens * weights) / bfloat16 + step
        floors = (rest + tiles * tower / rate for rate in (int8, bfloat16))
        print("Tiles {}, prompt {}, one step: {:.2f} s with int8, {:.2f} s without".format(tiles, tokens, *floors))


def _rates() -> tuple[float, float, float]:
    def packed() -> PackedLinear:
        return PackedLinear(nn.Linear(WIDTH, OUTPUTS, bias=False, dtype=torch.bfloat16))

    layer, rows = packed(), torch.randn(ROWS, WIDTH, dtype=torch.bfloat16)
    # Far more than any cache holds.
    layers = [packed() for _ in range(150)]
    weights = torch.ops.onednn.qlinear_prepack(torch.ones(OUTPUTS, WIDTH, dtype=torch.int8), None)
    inputs = (rows.to(torch.uint8), 1.0, 0, weights, torch.ones(OUTPUTS), torch.zeros(OUTPUTS, dtype=torch.long))
    outputs: tuple[object, ...] = (None, 1.0, 0, torch.bfloat16, "none", [], "")
    operations = 2 * ROWS * WIDTH * OUTPUTS
    return (
        operations / _best(lambda: layer(rows)),
        operations / _best(lambda: torch.ops.onednn.qlinear_pointwise(*inputs, *outputs)),
        2 * WIDTH * OUTPUTS * len(layers) / _best(lambda: [each(rows[:1]) for each in layers]),
    )


def _best(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=50))


if __name__ == "__main__":
    main()
