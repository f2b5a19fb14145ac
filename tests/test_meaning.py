import pytest

from groundglass import Settings, SetupError
from groundglass.meaning import Judge
from groundglass.prompts import Question


@pytest.fixture(scope="module")
def judge():
    return Judge(Settings().judge_model)


@pytest.mark.real_model
@pytest.mark.parametrize(
    ("question", "served", "same", "different"),
    [
        ("Which side is the mass on?", "The mass is on the right side.", "It is on the right.", "It is on the left."),
        ("How many dogs are there?", "There are three dogs.", "I can see 3 dogs.", "There are two dogs."),
        ("Describe it.", "A man is riding a bicycle.", "A man rides a bike.", "A man is riding a horse."),
        ("Is it red?", "The car is red.", "Yes, the car is red.", "The car is not red."),
    ],
)
def test_sentences_are_compared_by_meaning(judge, question, served, same, different):
    assert judge.paraphrases(Question(question, style="free"), served, [different, same, served]) == [same]


@pytest.mark.real_model
def test_many_replies_are_judged_as_each_is_alone(judge):
    question, served = Question("Describe it.", style="free"), "A man is riding a bicycle."
    things = ["horse", "bike", "camel", "motorbike in the heavy rain", "bicycle", "bus"]
    replies = [f"A man rides a {thing}." for thing in things]
    alone = [same for reply in replies for same in judge.paraphrases(question, served, [reply])]
    assert judge.paraphrases(question, served, replies) == alone == [replies[1], replies[4]]


def test_model_is_needed_only_where_words_do_not_settle_it():
    absent, free = Judge("/absent/judge"), Question("Is it?", style="free")
    assert absent.paraphrases(Question("What?"), "Cat", ["Kitten"]) == []
    assert absent.paraphrases(free, "Yes, it is.", ["Yes.", "No, it is not."]) == []
    with pytest.raises(SetupError, match="/absent/judge, which compares sentences"):
        absent.paraphrases(free, "It is.", ["It may be."])
