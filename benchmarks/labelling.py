"""Time the labeller against one plain `generate` per variant, and count the answers that differ."""

import argparse
from pathlib import Path
from time import perf_counter
from typing import Any

from PIL import Image
from transformers import AutoModelForImageTextToText

from groundglass import Settings
from groundglass.answers import normalise
from groundglass.engine.engine import Engine
from groundglass.images import decode_image
from groundglass.images.perturbations import perturb
from groundglass.prompts import DEFAULT_MAX_TOKENS, Question
from training.datasets import read_dataset
from training.labelling import make_labeller


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--limit", type=int, default=70, help="questions")
    arguments = parser.parse_args()
    settings = Settings(tiling=False)
    engine = Engine(settings)
    labeller, model = make_labeller(engine), engine.family.model
    plain = AutoModelForImageTextToText.from_pretrained(settings.model, dtype=model.dtype, device_map=model.device)

    def generate(image: Image.Image, question: Question) -> str:
        processor: Any = engine.family.processor
        text, options = engine.template.show(question.prompt), {"do_image_splitting": False, "do_resize": False}
        inputs = processor(text=text, images=[image], return_tensors="pt", **options).to(model.device, model.dtype)
        tokens = plain.generate(**inputs, max_new_tokens=DEFAULT_MAX_TOKENS["short"])[0, inputs.input_ids.shape[1] :]
        return str(processor.decode(tokens, skip_special_tokens=True))

    groups = read_dataset([arguments.data], arguments.limit).groups
    ours = theirs = 0.0
    same = []
    for group in groups:
        picture = decode_image(group.path)
        started = perf_counter()
        observed = labeller.observe(picture, list(group.questions))
        ours += perf_counter() - started

        started = perf_counter()
        images = [picture.pixels, *perturb(picture, labeller.strengths).values()]
        for seen, _ in observed:
            options = seen.question.options
            for image, reply in zip(images, (seen.reply, *seen.variant_replies.values()), strict=True):
                same.append(normalise(generate(image, seen.question), options) == normalise(reply, options))
        theirs += perf_counter() - started
    print(f"{len(groups)} images, {len(same)} answers in {engine.precision}, {sum(same)} of them the same")
    print(f"Plain generate {theirs:.0f} s, labeller {ours:.0f} s: {theirs / ours:.1f} times as fast")


if __name__ == "__main__":
    main()
