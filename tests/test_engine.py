import asyncio
import threading
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from groundglass import InputError, Settings, SetupError
from groundglass.conversation import Turn
from groundglass.engine.engine import Engine
from groundglass.engine.guessing import repetition
from groundglass.engine.sites import Component, Pooling, Site
from groundglass.prompts import Question
from tests.drawing import shapes
from tests.reference import ONE_TILE, Reference

QUESTION = Question("Is there a dog?")
IMAGE = shapes(0)


@pytest.fixture(scope="module")
def reference(random_model):
    return Reference(random_model, **ONE_TILE)


def answer(engine, image=IMAGE, question=QUESTION, max_tokens=6, **options):
    return engine.generate([engine.ask(engine.view(image), question, max_tokens, **options)])[0]


def test_tiled_image_equals_plain_generate(random_model):
    engine = Engine(Settings(model=random_model, tiling=True))
    assert engine.view(IMAGE).size == (64, 64)
    assert answer(engine).tokens == Reference(random_model).generate(IMAGE, QUESTION.prompt, 6)


@pytest.mark.parametrize("stops", [False, True])
def test_every_site_equals_a_plain_pass_over_the_conversation(random_model, yes_no_model, stops):
    name = yes_no_model if stops else random_model
    engine, reference = Engine(Settings(model=name)), Reference(name, **ONE_TILE)
    sites = [Site(component, 1, pooling) for component, pooling in product(Component, Pooling)]
    sites += [Site(Component.HEADS, 1, pooling, head=2) for pooling in Pooling]
    view = engine.view(IMAGE)
    requests = [engine.ask(view, Question("Other?"), 3, sites), engine.ask(view, QUESTION, 5, sites)]
    generation = engine.generate(requests)[1]
    assert generation.finish_reason == ("stop" if stops else "length")

    layer, states = reference.model.get_decoder().layers[1], {}
    layer.mlp.register_forward_hook(lambda _, __, output: states.update(mlp=output))
    layer.self_attn.register_forward_hook(lambda _, __, output: states.update(attention=output[0]))
    layer.self_attn.o_proj.register_forward_pre_hook(lambda _, inputs: states.update(heads=inputs[0]))
    closed = generation.tokens + [reference.processor.tokenizer.eos_token_id] * (not stops)
    output, prompt, image = reference.forward(IMAGE, QUESTION.prompt, closed)
    states["residual"] = output.hidden_states[2]
    reply = list(range(prompt, prompt + len(closed) - 1))
    positions = {
        "last_prompt": [prompt - 1],
        "last_image": image[-1:],
        "last_answer": reply[-1:],
        "image_mean": image,
        "answer_mean": reply,
        "vision_tail": [*image, -1],
        "vision_text_mean": image + reply,
    }
    for site in sites:
        expected = states[site.component][0, positions[site.pooling]].mean(dim=0)
        expected = expected if site.head is None else expected[16:24]
        np.testing.assert_allclose(generation.activations[site], expected, atol=1e-4, rtol=1e-4, err_msg=str(site))
        np.testing.assert_allclose(
            answer(engine, max_tokens=5, sites=[site]).activations[site], expected, atol=1e-4, rtol=1e-4
        )


def test_statistics_equal_the_plain_logits(engine, reference):
    generation = answer(engine)
    output, prompt, _ = reference.forward(IMAGE, QUESTION.prompt, generation.tokens)
    plain = torch.distributions.Categorical(logits=output.logits[0, prompt - 1 : -1])
    top = plain.logits.topk(2).values
    expected = torch.stack([top[:, 0], top[:, 0] - top[:, 1], plain.entropy()], dim=1)
    np.testing.assert_allclose([choice[1:4] for choice in generation.choices], expected, atol=1e-4)


@pytest.mark.parametrize(("right", "wrong"), [(0, 4), (2, 3), (3, 0), (6, 0), (6, 2)])
def test_draft_is_scored_and_never_changes_the_answer(engine, reference, right, wrong):
    tokens = answer(engine).tokens
    draft = tokens[:right] + [7] * wrong
    generation = answer(engine, draft=draft)
    assert generation.tokens == tokens
    output, prompt, _ = reference.forward(IMAGE, QUESTION.prompt, draft)
    expected = output.logits[0, prompt - 1 : -1].log_softmax(dim=1)[range(len(draft)), draft]
    np.testing.assert_allclose(generation.draft_log_probabilities, expected, atol=1e-4)


@pytest.mark.parametrize("field", ["draft", "guess"])
@pytest.mark.parametrize(("start", "stop"), [(0, 1), (0, 3), (0, 6), (1, 2), (1, 6), (2, 4), (5, 6)])
@pytest.mark.parametrize("tail", [[], [7, 7]])
def test_tokens_fed_on_trust_change_neither_answer_nor_states(engine, field, start, stop, tail):
    sites = [Site(Component.RESIDUAL, 1, pooling) for pooling in Pooling]
    request = replace(engine.ask(engine.view(IMAGE), QUESTION, 6, sites), guess=[])
    [plain] = engine.generate([request])
    [hasty] = engine.generate([replace(request, **{field: plain.tokens[start:stop] + tail})])
    assert hasty.tokens == plain.tokens
    for site in sites:
        np.testing.assert_allclose(hasty.activations[site], plain.activations[site], atol=1e-4, err_msg=str(site))


def test_right_guess_saves_steps(engine):
    request, steps = engine.ask(engine.view(IMAGE), QUESTION, 6), []
    tokens = answer(engine).tokens
    with engine.family.model.get_decoder().norm.register_forward_hook(lambda *_: steps.append(1)):
        engine.generate([replace(request, guess=tokens[1:5])])
    assert len(steps) == 2


def test_answer_that_repeats_itself_takes_fewer_steps_and_stays_the_same(engine, reference):
    sites = [Site(Component.RESIDUAL, 1, Pooling.ANSWER_MEAN)]
    request, steps = engine.ask(engine.view(IMAGE), question := Question("Why?", style="free"), 200, sites), []
    [plain] = engine.generate([replace(request, guess_repetitions=False)])
    with engine.family.model.get_decoder().norm.register_forward_hook(lambda *_: steps.append(1)):
        [hasty] = engine.generate([request])
    assert hasty.tokens == plain.tokens == reference.generate(IMAGE, question.prompt, 200)
    assert len(steps) < len(plain.tokens)
    np.testing.assert_allclose(hasty.activations[sites[0]], plain.activations[sites[0]], atol=1e-4)


@given(st.lists(st.integers(0, 2), min_size=1))
def test_guess_followed_the_same_two_tokens_before(tokens):
    guess, earlier = repetition(tokens), [at for at in range(len(tokens) - 2) if tokens[at : at + 2] == tokens[-2:]]
    assert guess in ([tokens[at + 2 :][: len(guess)] for at in earlier] or [[]])
    assert bool(guess) == bool(earlier)


def test_long_question_attends_in_blocks_and_gets_the_plain_answer(engine, reference):
    question = Question(" ".join(map(str, range(120))))
    request = engine.ask(engine.view(IMAGE), question, 6)
    assert len(request.prompt) - request.prefix_length > 256
    assert engine.generate([request])[0].tokens == reference.generate(IMAGE, question.prompt, 6)


def test_background_request_pauses_and_gets_the_same_answer(engine):
    running, queued, finished = threading.Event(), threading.Event(), []

    def pause(*_):
        running.set()
        queued.wait(30)

    with engine.family.model.get_decoder().norm.register_forward_hook(pause):
        [audit] = engine.submit([engine.ask(engine.view(IMAGE), QUESTION, 6)], background=True)
        running.wait(30)
        [request] = engine.submit([engine.ask(engine.view(shapes(1)), QUESTION, 20)])
        for future in (audit, request):
            future.add_done_callback(finished.append)
        queued.set()
        assert audit.result(30).tokens == answer(engine).tokens
    assert finished == [request, audit]


def test_keys_and_values_survive_growth_and_are_freed(random_model):
    engine, long = Engine(Settings(model=random_model)), Question("x " * 100)
    store, alone = engine._runner._key_values, answer(engine, question=long).tokens
    sizes = [store.rows]
    for _ in range(4):
        generations = engine.generate(engine.ask(engine.view(IMAGE), long, 6) for _ in range(12))
        assert [generation.tokens for generation in generations] == [alone] * 12
        sizes.append(store.rows)
    assert sizes[0] < sizes[1] == sizes[-1]


def test_request_that_overflows_spoils_no_other(engine):
    broken = engine.view(IMAGE)
    broken.content["pixel_values"].fill_(torch.nan)
    expected = answer(engine).tokens
    futures = engine.submit([engine.ask(view, QUESTION, 6) for view in (broken, engine.view(IMAGE))])
    assert futures[1].result(30).tokens == expected == answer(engine).tokens


def test_only_the_needed_modules_are_hooked_and_only_while_they_run(engine):
    decoder, hooked = engine.family.model.get_decoder(), set()

    def look(*_):
        hooked.update(name for name, module in decoder.layers.named_modules() if module._forward_hooks)

    with decoder.norm.register_forward_hook(look):
        answer(engine)
        assert not hooked
        answer(engine, sites=[Site(Component.MLP, 2, Pooling.LAST_PROMPT)])
    assert hooked == {"2.mlp"}
    assert not decoder.layers[2].mlp._forward_hooks


def test_second_question_costs_only_its_text(engine):
    view, rows = engine.view(IMAGE), []
    request = engine.ask(view, QUESTION, 1)
    with engine.family.model.get_decoder().norm.register_forward_hook(lambda _, __, out: rows.append(out.shape[1])):
        first, second = (engine.generate([request])[0] for _ in range(2))
    assert rows == [len(request.prompt), len(request.prompt) - len(view.prefix.tokens)]
    assert first.tokens == second.tokens


def test_bad_request_does_not_fail_its_batch(engine):
    broken = engine.view(IMAGE)
    broken.content = {"pixel_values": torch.ones(1)}
    bad, good = engine.submit([engine.ask(view, QUESTION, 6) for view in (broken, engine.view(IMAGE))])
    assert isinstance(bad.exception(30), ValueError)
    assert good.result(30).tokens == answer(engine).tokens


def test_batch_that_runs_out_of_memory_is_answered_in_parts(engine):
    def refuse_batches(_, __, hidden):
        if 1 < hidden.shape[1] < 4:
            raise torch.OutOfMemoryError

    expected = answer(engine).tokens
    with engine.family.model.get_decoder().norm.register_forward_hook(refuse_batches):
        generations = engine.generate(engine.ask(engine.view(IMAGE), QUESTION, 6) for _ in range(3))
    assert [generation.tokens for generation in generations] == [expected] * 3


@pytest.mark.parametrize("run", [Engine.run, lambda *arguments: asyncio.run(Engine.run_async(*arguments))])
def test_work_between_rounds_leaves_no_thread_behind(engine, run):
    """Each would keep an OpenMP pool."""

    def work():
        before = threading.current_thread()
        yield [engine.ask(None, QUESTION, 1)]
        return before, threading.current_thread()

    before, after = run(engine, work())
    assert before is not after
    for thread in (before, after):
        thread.join(30)
        assert not thread.is_alive()


def test_cancelled_request_stops_at_the_next_step(engine):
    running, cancelled, steps = threading.Event(), threading.Event(), []

    def pause(*_):
        steps.append(1)
        running.set()
        cancelled.wait(30)

    with engine.family.model.get_decoder().norm.register_forward_hook(pause):
        [future] = engine.submit([engine.ask(engine.view(IMAGE), QUESTION, 200)])
        running.wait(30)
        future.cancel()
        cancelled.set()
        answer(engine, max_tokens=1)
        engine._worker.submit(lambda: None).result(30)
    assert len(steps) == 2


def test_prompt_past_the_context_is_refused_with_the_limit(engine):
    with pytest.raises(InputError, match="limited to 512"):
        answer(engine, question=Question("x " * 300))


@given(st.lists(st.text() | st.sampled_from(["<image>", "<end_of_utterance>", "<start>", "<global-img>", "\\1"])))
def test_typed_control_tokens_stay_text(engine, reference, parts):
    tokenizer, text = reference.processor.tokenizer, "".join(parts)

    def controls(prompt):
        return [token for token in prompt if token in tokenizer.added_tokens_decoder]

    prompt = engine.template.encode([Turn.asking(text, True)], ["<image>"])
    assert controls(prompt) == controls(engine.template.encode([Turn.asking("", True)], ["<image>"]))
    assert text in tokenizer.decode(prompt)


@pytest.mark.parametrize(
    ("values", "cause"),
    [({"model": "/absent/model"}, "Cannot load"), ({"device": "cuda:99"}, "no such device"), ({"tiling": 7}, "TILING")],
)
def test_bad_setting_is_named(random_model, values, cause):
    with pytest.raises(SetupError, match=cause):
        Engine(Settings(**{"model": random_model} | values))


def test_background_step_gives_way_and_is_made_again(engine):
    def request(seed):
        return engine.ask(engine.view(shapes(seed)), Question("Is there a dog?"), 4)

    [expected], layers, calls, urgent = engine.generate([request(0)]), engine.family.model.get_decoder().layers, [], []

    def arrive(*_):
        calls.append(0)
        urgent.extend(() if urgent else engine.submit([request(1)]))

    with layers[0].register_forward_hook(arrive), layers[1].register_forward_hook(lambda *_: calls.append(1)):
        [made] = engine.generate([request(0)], background=True)
    assert (calls[:3], urgent[0].done(), made.tokens) == ([0, 0, 1], True, expected.tokens)
