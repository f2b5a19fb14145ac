"""What `auto` selects on each kind of hardware, for any x86 CPU inside `emulation.bfloat16_anywhere`, or a real GPU."""

from collections.abc import Iterator, Sequence
from unittest.mock import patch

import torch
from tqdm import tqdm

from groundglass import Settings
from groundglass.data.groups import ImageGroup
from groundglass.engine import hardware
from groundglass.engine.engine import Engine
from groundglass.engine.request import Generation
from groundglass.engine.sites import Site
from groundglass.prompts import Question

CONFIGURATIONS = {
    "x86-bf16": ("bfloat16", "openvino-int8"),
    "x86": ("float32", "openvino-int8"),
    "arm": ("float32", "torch"),
    "gpu": ("bfloat16", "torch"),
}


def answer_as(name: str, groups: list[ImageGroup], sites: Sequence[Site] = ()) -> Iterator[tuple[Question, Generation]]:
    precision, backend = CONFIGURATIONS[name]
    device = "cuda" if name == "gpu" and torch.cuda.is_available() else "cpu"
    # Off x86 the decoder is transformers' own, with every activation in the model's precision.
    with patch.object(hardware, "runs_natively_on_x86", return_value=backend != "torch"):
        engine = Engine(Settings(device=device, precision=precision, backend=backend))
    for group in tqdm(groups, name, unit="image"):
        view = engine.view(group.pictures()[0].pixels)
        generations = engine.generate(engine.ask(view, question, sites=sites) for question in group.questions)
        yield from zip(group.questions, generations, strict=True)
