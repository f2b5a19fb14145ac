"""Time the engine against plain `generate` at a large model's shapes, without downloading its weights."""

import argparse
from collections.abc import Sequence
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
from PIL import Image
from transformers import PROCESSOR_MAPPING, AutoConfig, AutoModelForImageTextToText

from groundglass import Settings
from groundglass.commands import format_table
from groundglass.engine.engine import Engine
from groundglass.engine.hardware import choose_device, choose_precision
from groundglass.engine.loading import without_video
from groundglass.probes.features import stored_sites
from groundglass.prompts import Question

QUESTION = Question("Describe this image in great detail.", style="free")
# Requests at once, and tokens in each answer.
WORKLOADS = [(1, 3), (8, 3), (1, 64), (8, 64)]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="Qwen/Qwen2-VL-7B-Instruct", help="gives the shapes and the processor")
    name = parser.parse_args(argv).model
    device = choose_device(Settings().device)
    config = AutoConfig.from_pretrained(name)
    processor = without_video(PROCESSOR_MAPPING[type(config)]).from_pretrained(name, backend="pil")
    with device:
        plain = AutoModelForImageTextToText.from_config(config, dtype=choose_precision(Settings().precision, device))
    with TemporaryDirectory() as folder:
        for part in (plain.eval(), processor):
            part.save_pretrained(folder)
        engine = Engine(Settings(model=folder, tiling=True))
    sites = stored_sites(engine.layers)[::12]

    def ours(images: list[Image.Image], tokens: int) -> int:
        generations = engine.generate(engine.ask(engine.view(image), QUESTION, tokens, sites) for image in images)
        return sum(len(generation.tokens) for generation in generations)

    def theirs(images: list[Image.Image], tokens: int) -> int:
        """One at a time, as `transformers serve` answers image requests."""
        made = 0
        for image in images:
            inputs: Any = processor(text=engine.template.show(QUESTION.prompt), images=[image], return_tensors="pt")
            output = plain.generate(**inputs.to(device, plain.dtype), max_new_tokens=tokens, do_sample=False)
            made += len(output[0].tolist()) - inputs.input_ids.shape[1]
        return made

    rng = np.random.default_rng(0)
    rows = [[f"requests on {device}", "tokens each", "plain tokens/s", "engine tokens/s", "ratio"]]
    for requests, tokens in WORKLOADS:
        images = list(map(Image.fromarray, rng.integers(256, size=(requests, 448, 448, 3), dtype=np.uint8)))
        rates = []
        for answer in (theirs, ours):
            # The first time records the graphs.
            answer(images, tokens)
            started = perf_counter()
            rates.append(answer(images, tokens) / (perf_counter() - started))
        rows.append([str(requests), str(tokens), *(f"{figure:.1f}" for figure in (*rates, rates[1] / rates[0]))])
    print(format_table(rows))


if __name__ == "__main__":
    main()
