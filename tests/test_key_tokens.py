from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundglass.answers import normalise
from groundglass.key_tokens import key_spans
from groundglass.prompts import Question

SHORT, CHOICE = Question("Q"), Question("Q", ("a dog", "Red bus"))
FREE = Question("Which side is the lesion on?", style="free")
PIECES = st.lists(st.text(max_size=4), min_size=1, max_size=8)


@pytest.mark.parametrize(
    ("question", "pieces", "key"),
    [
        (CHOICE, " Answer|:| B|", [" B"]),
        (SHORT, " Yes|,| there| is|.|", [" Yes"]),
        (SHORT, " |3|0|.|", [" 30"]),
        (SHORT, " Left| lobe", [" Left lobe"]),
        (SHORT, "", [""]),
        (FREE, " No|,| it| is| central|.|", [" No"]),
        (FREE, " The| les|ion| is| on| the| left| side|,| not| anter|ior|.|", [" left", " not", " anterior"]),
        (FREE, " It| is| a| les|ion|.|", [" lesion"]),
    ],
)
def test_key_tokens(question, pieces, key):
    pieces = pieces.split("|")
    assert ["".join(pieces[span]) for span in key_spans(question, pieces)] == key


@given(PIECES, st.sampled_from([SHORT, CHOICE]))
def test_key_tokens_of_a_short_answer_settle_it(pieces, question):
    [key] = key_spans(question, pieces)
    assert pieces[key]
    assert normalise("".join(pieces[: key.stop]), question.options) == normalise("".join(pieces), question.options)


@given(PIECES)
def test_no_token_of_prose_counts_twice(pieces):
    spans = key_spans(FREE, pieces)
    assert spans
    assert all(pieces[span] for span in spans)
    assert all(first.stop <= second.start for first, second in pairwise(spans))
