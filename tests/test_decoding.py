from collections import Counter
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from groundglass.conversation import Conversation, Decoding
from groundglass.engine.choosing import choose
from groundglass.engine.request import Choice
from groundglass.prompts import Question
from groundglass.streaming import Writer
from tests.drawing import shapes

LOGITS = torch.tensor([0.1, 0.6, 0.3]).log()


@pytest.mark.parametrize(
    ("temperature", "top_p", "expected"),
    [
        (1, 1, [0.1, 0.6, 0.3]),
        (0.5, 1, [1 / 46, 36 / 46, 9 / 46]),
        (1, 0.8, [0, 2 / 3, 1 / 3]),
        (1, 0, [0, 1, 0]),
        (1e-300, 1, [0, 1, 0]),
    ],
)
def test_sampled_tokens_follow_the_distribution(temperature, top_p, expected):
    rows = [(Decoding(temperature=temperature, top_p=top_p, seed=1), position) for position in range(2000)]
    counts = Counter(choice.token for choice in choose(LOGITS.expand(2000, -1), [0] * 2000, rows)[0])
    assert [counts[token] / 2000 for token in range(3)] == pytest.approx(expected, abs=0.03)


def test_each_row_gets_its_own_number_of_alternatives():
    first, second = choose(LOGITS.expand(2, -1), [0, 0], [(Decoding(alternatives=3), 0), (Decoding(), 0)])[0]
    assert first.alternatives == tuple((token, pytest.approx(LOGITS[token].item())) for token in (1, 2, 0))
    assert second.alternatives == ()


def test_seed_fixes_a_sampled_answer_in_any_batch(engine):
    def request(seed):
        decoding = Decoding(12, temperature=1, seed=seed)
        return engine.converse(Conversation.of(Question("Why?")), [engine.view(shapes(0))], decoding)

    [alone] = engine.generate([request(1)])
    batched = [tuple(generation.tokens) for generation in engine.generate(map(request, (None, 2, 1, None)))]
    assert (batched[2], len(set(batched))) == (tuple(alone.tokens), 4)


def test_watcher_ends_its_own_answer_and_no_other(engine):
    plain = engine.ask(engine.view(shapes(0)), Question("Why?", style="free"), 8)
    watched = [replace(plain, watch=watch) for watch in (None, lambda choices: len(choices) == 3, lambda _: 1 / 0)]
    whole, halted, failed = engine.submit(watched)
    assert (len(whole.result().tokens), halted.result().tokens) == (8, whole.result().tokens[:3])
    assert isinstance(failed.exception(), ZeroDivisionError)


@given(st.text("ab é猫\n", max_size=12), st.lists(st.text("ab\n猫", min_size=1, max_size=3), max_size=2))
def test_streamed_text_is_the_trimmed_reply_before_the_first_stop(engine, text, stop):
    tokens, parts = engine.template.tokens(text), []
    writer = Writer(engine.template, stop, lambda more, _: parts.append(more))
    for count in range(1, len(tokens) + 1):
        if writer.add([Choice(token, 0, 0, 0, 0) for token in tokens[:count]]):
            break
    writer.close()
    generated = "".join(token.text for token in writer.tokens)
    end = min((generated.index(each) for each in stop if each in generated), default=len(text))
    assert "".join(parts) == writer.text == text[:end].strip()
    assert writer.stopped == any(each in text for each in stop)
