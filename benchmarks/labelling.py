"""Time the labeller against one plain `generate` per variant, and count the answers that differ."""

import argparse
import random
from pathlib import Path
from time import perf_counter

from benchmarks.plain import Plain
from groundglass import Settings
from groundglass.answers import normalise
from groundglass.data.groups import read_dataset
from groundglass.engine.engine import Engine
from groundglass.images.perturbations import perturb
from training.labelling import make_labeller


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--images", type=int, default=10)
    parser.add_argument("--sample", type=float, default=1, help="the share of plain calls to make, and scale up from")
    arguments = parser.parse_args()
    settings = Settings(tiling=False)
    engine = Engine(settings)
    labeller, plain = make_labeller(engine), Plain(settings.model, engine.precision, engine.device)

    groups = read_dataset([arguments.data]).groups[: arguments.images]
    ours = theirs = 0.0
    same, answers, rng = [], 0, random.Random(0)
    for group in groups:
        [picture] = group.pictures()
        started = perf_counter()
        observed = labeller.observe([picture], list(group.questions))
        ours += perf_counter() - started

        images = [picture.pixels, *perturb(picture, labeller.strengths).values()]
        for seen, _ in observed:
            options = seen.question.options
            for image, reply in zip(images, (seen.reply, *seen.variant_replies.values()), strict=True):
                answers += 1
                if rng.random() < arguments.sample:
                    started = perf_counter()
                    [plain_reply] = plain.answer(image, [seen.question])
                    theirs += perf_counter() - started
                    same.append(normalise(plain_reply, options) == normalise(reply, options))
    theirs *= answers / len(same)
    print(f"{len(groups)} images, {answers} answers in {engine.precision}; of {len(same)} compared, {sum(same)} agree")
    print(f"Plain generate {theirs:.0f} s, labeller {ours:.0f} s: {theirs / ours:.1f} times as fast")


if __name__ == "__main__":
    main()
