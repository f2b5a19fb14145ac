import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundglass import InputError
from groundglass.prompts import LETTER_SUFFIX, SHORT_SUFFIX, Question


def test_prompts():
    assert Question.parse("What?").prompt == "What?\nAnswer the question using a single word or phrase."
    assert Question.parse("What?", style="free").prompt == "What?"
    assert Question.parse("What?", ["cat", "big\ndog"]).prompt == (
        "What?\nA. cat\nB. big dog\nAnswer with the option's letter from the given choices directly."
    )


def test_invisible_differences_are_evened_out():
    assert Question.parse("\ufeff Cafe\u0301?\r\nOr\u00a0tea?\0 ") == Question.parse("Caf\u00e9?\nOr tea?")


@given(st.text(st.characters(exclude_categories=())))
def test_any_text_can_be_stored(text):
    assert b"\0" not in Question.parse(f"Q\0\ud800{text}").prompt.encode()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((" \n",), "question is empty"),
        (("Q", ["a", " "]), "Option 2 is empty"),
        (("Q", ["a"]), "2 to 26"),
        (("Q", ["a"] * 27), "2 to 26"),
        (("Q", "ab"), "list of strings"),
        (("Q", (), "long"), "style"),
        (("Q" * 100_001,), "100,000 characters"),
    ],
)
def test_bad_question_is_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Question.parse(*arguments)


LINES = st.lists(st.sampled_from(["Q?", "A. x", "B. y", "C. z", "", SHORT_SUFFIX, LETTER_SUFFIX]), max_size=6)


@given(LINES.map("\n".join))
def test_chat_text_reaches_the_model_unchanged(text):
    assert Question.from_prompt(text).prompt == text


@pytest.mark.parametrize("style", ["short", "free"])
@pytest.mark.parametrize("options", [(), ("x", "y z")])
def test_chat_text_is_recognised_as_the_question_that_it_spells(style, options):
    question = Question("Which?\nLook closely.", options, style)
    assert Question.from_prompt(question.prompt) == question
