"""Time the labeller against one plain `generate` per variant, and count the answers that differ."""

import argparse
from pathlib import Path
from time import perf_counter

from benchmarks.plain import Plain
from groundglass import Settings
from groundglass.answers import normalise
from groundglass.engine.engine import Engine
from groundglass.images import decode_image
from groundglass.images.perturbations import perturb
from training.datasets import read_dataset
from training.labelling import make_labeller


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--images", type=int, default=10)
    arguments = parser.parse_args()
    settings = Settings(tiling=False)
    engine = Engine(settings)
    labeller, plain = make_labeller(engine), Plain(settings.model, engine.precision, engine.device)

    groups = read_dataset([arguments.data]).groups[: arguments.images]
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
                [plain_reply] = plain.answer(image, [seen.question])
                same.append(normalise(plain_reply, options) == normalise(reply, options))
        theirs += perf_counter() - started
    print(f"{len(groups)} images, {len(same)} answers in {engine.precision}, {sum(same)} of them the same")
    print(f"Plain generate {theirs:.0f} s, labeller {ours:.0f} s: {theirs / ours:.1f} times as fast")


if __name__ == "__main__":
    main()
