import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundglass.answers import chosen_option, normalise

OPTIONS = ("a dog", "Red bus", "two", "None of these")


@pytest.mark.parametrize(
    "replies",
    [
        ["Yes.", "yes", "Yes, there is a dog", " YES!", "**Yes**", "Answer: yes", "Yes there is."],
        ["No.", "no", "No, it is not.", "No. The lungs are clear."],
        ["two", "2", "Two.", "2.0", "The answer is 2."],
        ["twenty-one", "Twenty one", "21"],
        ["1,000", "1000"],
        [".5", "0.5", "0.50"],
        ["The dog.", "a dog", "Dog", '"dog"'],
        ["X-ray", "x ray."],
        ["猫。", "猫"],
        ["caf\u00e9", "cafe\u0301"],
    ],
)
def test_same_answer(replies):
    assert len({normalise(reply) for reply in replies}) == 1


@pytest.mark.parametrize(
    "replies",
    [
        ["1.5", "15", "-15", "1,5", "15%", "150", "1/5", "1:5", "1 5", "1.50.2", "1.5.2"],
        ["猫", "犬", "кот", "пёс", "قطة", "كلب", "कि", "की", "🐈", "🐕"],
        ["no", "No parking", "No. 5", "nose", "yes", "yesterday"],
        ["A", "A+", "A-", "C", "C#", "C++", ""],
        ["left lung", "right lung", "answering machine", "machine"],
    ],
)
def test_different_answers(replies):
    assert len({normalise(reply) for reply in replies}) == len(replies)


@pytest.mark.parametrize(
    "reply",
    ["B", "b", "(B)", "B.", "Answer: B", "**Answer:** B", "The answer is (B).", "B. Red bus", "Option B", "red bus."],
)
def test_option_by_letter_or_text(reply):
    assert normalise(reply, OPTIONS) == chosen_option(reply, OPTIONS) == "Red bus"


@pytest.mark.parametrize(
    ("reply", "option"),
    [
        ("A red bus", "Red bus"),
        ("It is a red bus.", "Red bus"),
        ("2", "two"),
        ("It is not a dog", None),
        ("A cat", None),
        ("E", None),
        ("", None),
    ],
)
def test_option_is_not_guessed(reply, option):
    assert chosen_option(reply, OPTIONS) == option


def test_letter_wins_over_an_option_that_looks_like_one():
    assert chosen_option("Answer: A", ("B", "A")) == "B"


@given(st.decimals(-1000, 1000, places=2), st.decimals(-1000, 1000, places=2))
def test_numbers_agree_exactly_when_equal(first, second):
    assert (normalise(f"{first + 0}.") == normalise(f"{(second + 0).normalize():f}")) == (first == second)
