from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

from groundglass import Settings
from groundglass.conversation import Conversation, Decoding, Turn
from groundglass.engine.engine import Engine
from groundglass.engine.families import FAMILIES
from groundglass.engine.graphs import Graphs
from groundglass.engine.sites import Component, Pooling, Site
from groundglass.probes.target import Target
from groundglass.prompts import Question
from tests import tiny_models
from tests.drawing import shapes
from tests.recording import record_operations
from tests.reference import ONE_TILE, Reference

QUESTION = Question("Is there a dog?")
SITES = [Site(Component.RESIDUAL, 1, pooling) for pooling in (Pooling.LAST_PROMPT, Pooling.ANSWER_MEAN)]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture(scope="module", params=FAMILIES)
def model(request, tmp_path_factory):
    return tiny_models.save_model(tmp_path_factory.mktemp(request.param), getattr(tiny_models, request.param))


@pytest.fixture(scope="module")
def engine(model):
    return Engine(Settings(model=model))


# Raised inside transformers' GLM processor, which only the reference calls.
@pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")
def test_mixed_batch_equals_plain_generate_alone(model, engine):
    reference = Reference(model, **(ONE_TILE if engine.family.model.config.model_type == "idefics3" else {}))
    images = [shapes(0), shapes(1, (40, 90)), None]
    views = [image and engine.view(image) for image in images]
    cases = list(product(range(3), [QUESTION, Question("Why? " * 9, style="free")], [2, 10]))
    generations = engine.generate(engine.ask(views[i], question, limit, SITES) for i, question, limit in cases)
    assert len({tuple(generation.tokens) for generation in generations}) > 6
    for (i, question, limit), generation in zip(cases, generations, strict=True):
        tokens, states = reference.generate_with_states(images[i], question.prompt, limit, layer=1)
        assert generation.tokens == tokens
        for site, expected in zip(SITES, (states[0], states[1:].mean(dim=0)), strict=True):
            np.testing.assert_allclose(generation.activations[site], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")
def test_chats_with_several_turns_and_images_equal_plain_generate(model, engine):
    reference = Reference(model, **(ONE_TILE if engine.family.model.config.model_type == "idefics3" else {}))
    images = [shapes(0), shapes(1, (40, 90)), shapes(0)]
    views = [engine.view(image) for image in images[:2]]
    system, earlier = Turn("system", ("Be brief.",)), [Turn("user", (None, "Is it?")), Turn("assistant", ("no",))]
    chats = [
        ([system, earlier[0]], 1),
        ([*earlier, Turn("user", ("Why?",))], 1),
        ([system, *earlier, Turn("user", ("This", None, "or", None, "?"))], 3),
    ]
    requests = [engine.converse(Conversation.parse(turns), [*views, views[0]][:n], Decoding(6)) for turns, n in chats]
    for (turns, n), request, generation in zip(chats, requests, engine.generate(requests), strict=True):
        assert (request.prompt, generation.tokens) == reference.chat(turns, images[:n], 6)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=needs_gpu)])
def test_replayed_steps_equal_plain_ones(monkeypatch, model, engine, device):
    graphed, recordings = Engine(Settings(model=model, device=device)), []
    record = Graphs._record if device != "cpu" else lambda _, work: record_operations(work)
    monkeypatch.setattr(Graphs, "_record", lambda *arguments: recordings.append(1) or record(*arguments))
    graphed._runner._graphs = Graphs(torch.device(device))

    def answers(engine, seeds, words):
        asked = [(engine.view(shapes(seed)), Question("Why? " * (words + seed)), 12 + seed) for seed in seeds]
        return engine.generate(replace(engine.ask(*each, SITES), guess=[]) for each in asked)

    # The third batch outgrows the tables that the graphs point to, and the last returns to the first's size.
    for batch in (([0, 1, 2], 1), ([3, 4, 5], 2), (range(8), 50), ([0, 1, 2], 3)):
        for replayed, plain in zip(answers(graphed, *batch), answers(engine, *batch), strict=True):
            assert replayed.tokens == plain.tokens
            for site in SITES:
                np.testing.assert_allclose(replayed.activations[site], plain.activations[site], atol=1e-3, rtol=1e-3)
    assert 0 < len(recordings) < 16


@pytest.mark.parametrize("size", [(1, 1), (3, 3), (3000, 3), (3, 3000), (20_000, 50)])
def test_image_of_any_shape_is_answered(engine, size):
    [generation] = engine.generate([engine.ask(engine.view(shapes(0, size)), QUESTION, 2)])
    assert generation.tokens


def test_target_survives_json(engine):
    target = Target.of(engine)
    assert Target.model_validate_json(target.model_dump_json()).key == target.key


def test_bfloat16_stays_close_to_float32(model, engine):
    def last_prompt_state(engine):
        return engine.generate([engine.ask(engine.view(shapes(0)), QUESTION, 2, SITES)])[0].activations[SITES[0]]

    narrow = Engine(Settings(model=model, precision="bfloat16"))
    assert np.corrcoef(last_prompt_state(engine), last_prompt_state(narrow))[0, 1] > 0.98
