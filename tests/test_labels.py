from dataclasses import replace
from itertools import permutations
from math import log

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundglass import Settings
from groundglass.conversation import Conversation
from groundglass.engine.engine import Engine
from groundglass.images import Picture
from groundglass.images.perturbations import Strengths, perturb
from groundglass.labels import Observation, pairwise_score
from groundglass.prompts import Question
from tests.drawing import shapes
from tests.reference import ONE_TILE, Reference
from training.labelling import make_labeller


def observation(seeing=0.9, blind=0.5, blind_reply="yes", variants=("yes",)):
    replies = dict(enumerate(variants))
    return Observation(Question("Q"), [" Yes", "."], [log(seeing), -1], replies, blind_reply, {}, [log(blind), -9])


@given(st.lists(st.sampled_from("abc"), min_size=2, max_size=14))
def test_pairwise_score_is_the_share_of_agreeing_pairs(answers):
    pairs = list(permutations(answers, 2))
    assert pairwise_score(answers) == pytest.approx(sum(a == b for a, b in pairs) / len(pairs))


def test_strict_label_needs_every_variant():
    assert observation(variants=["yes", "Yes, it is."]).consistent
    one_flip = observation(variants=["yes", "yes", "No."])
    assert (one_flip.consistent, one_flip.pairwise_score) == (False, 0.5)


@pytest.mark.parametrize(
    ("seeing", "blind", "blind_reply", "mirage"),
    [
        (0.66, 0.5, "yes", True),
        (0.4, 0.9, "Yes.", True),
        (0.67, 0.5, "yes", None),
        (0.81, 0.5, "yes", None),
        (0.82, 0.5, "yes", False),
        (0.5, 0.49, "no", False),
        (1, 1, "yes", True),
    ],
)
def test_evidence_label(seeing, blind, blind_reply, mirage):
    assert observation(seeing, blind, blind_reply).mirage is mirage


def test_evidence_is_the_letters_not_the_lead_ins():
    pieces, question = [" Answer", ":", " B", ""], Question("Q", ("cat", "dog"))
    seen = Observation(question, pieces, [-3, 0, log(0.8), 0], {}, "B", {}, [0, 0, log(0.5), 0])
    assert seen.evidence == pytest.approx(log(4))


def prose(variants=(), blind="It is a red bus.", paraphrases=()):
    question, pieces = Question("What is it?", style="free"), ["It", " is", " a", " red", " bus", "."]
    seeing, without = [-2, 0, 0, log(0.9), log(8 / 9), 0], [-9, -9, 0, log(0.4), log(0.5), 0]
    return Observation(question, pieces, seeing, dict(enumerate(variants)), blind, {}, without, list(paraphrases))


def test_evidence_of_prose_is_per_telling_word():
    # The odds of "red bus" rise from 1:4 to 4:1, over two words.
    assert prose().evidence == pytest.approx(log(16) / 2)


def test_paraphrases_count_as_the_same_answer():
    other = "A bus, which is red."
    assert (prose([other], other).consistent, prose([other], other).mirage) == (False, False)
    assert (prose([other], other, [other]).consistent, prose([other], other, [other]).mirage) == (True, None)


def test_labeller_equals_one_plain_generate_per_variant(yes_no_model):
    reference = Reference(yes_no_model, **ONE_TILE)
    labeller = make_labeller(Engine(Settings(model=yes_no_model)))
    questions = [Question("Is there a dog?"), Question("Is it red?"), Question("Any water")]
    questions += [replace(question, system="Be brief.") for question in questions[:2]]

    def reply(image, question):
        turns = Conversation.of(question, images=int(image is not None)).turns
        return reference.processor.decode(reference.chat(turns, image and [image], 32)[1], True).strip()

    labels = set()
    for picture in (Picture(shapes(seed)) for seed in range(4)):
        variants = perturb(picture, Strengths())
        for question, (seen, _) in zip(questions, labeller.observe([picture], questions), strict=True):
            assert seen.reply == reply(picture.pixels, question)
            assert seen.blind_reply == reply(None, question)
            assert seen.variant_replies == {name: reply(image, question) for name, image in variants.items()}
            labels.add(seen.consistent)
    assert labels == {True, False}
