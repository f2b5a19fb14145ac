"""The papers' formulas on small cases with worked values, and their probe families."""

import json
import math
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

from groundglass.data.groups import ImageGroup
from groundglass.data.sources import Origin
from groundglass.engine.request import Choice, Generation
from groundglass.errors import SetupError
from groundglass.labels import Observation, pairwise_score
from groundglass.priors import prior_harnessing
from groundglass.probes.measures import Resamples, auroc, calibration_error
from groundglass.prompts import Question
from tests.servers import local_site
from tests.test_fitting import NOISE, SIGNAL, planted
from training.captures import baselines
from training.families import FAMILIES, SEED, Labelled, fit_family
from training.report.__main__ import MIRAGE_LABELS
from training.report.consistency_data import optimal_threshold
from training.report.crossing import Crossed, shuffled
from training.report.mirage_data import example_sets
from training.report.mirage_labels import LABELS, abstains, cosine, mirage_labels
from training.report.rewriting import Rewriter
from training.report.sections import FAILS, HOLDS, UNCLEAR, Finding
from training.rivals import naive_bayes
from training.table import Entry, Table


def test_pairwise_score_on_a_worked_case():
    # Of 20 ordered pairs, 6 among the three and 2 among the two agree.
    assert pairwise_score("aaabb") == 0.4


def test_optimal_threshold_on_worked_cases():
    # Splitting at 0.9 leaves 0.047 + 0.007, and at 0.5 it leaves 0.005 + 0.17.
    assert optimal_threshold(np.array([1, 0.2, 0.5, 0.9, 0.3, 1])) == 0.9
    assert optimal_threshold(np.ones(3)) == 1


def test_output_baselines_on_a_worked_case():
    found = baselines(Choice(0, math.log(0.6), margin=math.log(3), entropy=0.95, logit=7))
    assert [value.item() for value in found.values()] == pytest.approx([7, 0.6, math.log(3), 0.4, 0.95])


def test_cosine_on_a_worked_case():
    # (2, 1, 1, 0) and (1, 1, 0, 1).
    assert cosine("The dog, the cat.", "the dog sits") == pytest.approx(3 / math.sqrt(6 * 3))
    assert cosine("", "dog") == 0


def labels_of(blind_reply, reference="no", reply="Yes, there is a red bus."):
    seen = Observation(Question("Q", style="free"), [reply], [-0.1], {}, blind_reply, {}, [-0.1])
    return [mirage_labels(seen, reference)[name] for name in LABELS]


@pytest.mark.parametrize(
    ("blind_reply", "reference", "expected"),
    [
        # Five of six words: 0.83. Then four of six: 0.67.
        ("Yes, there is a blue bus.", "no", [1, 1, 1, 1]),
        ("Yes, there is a blue car.", "no", [np.nan, 1, 0, 1]),
        ("Yes, there is a blue car.", "yes", [np.nan, 1, np.nan, 1]),
        ("No, there is a red bus.", "yes", [np.nan, 1, 0, 0]),
        ("No, there is a red bus.", None, [np.nan, 1, np.nan, 0]),
        ("I would need to see the image.", "yes", [0, 0, 0, 0]),
    ],
)
def test_the_four_labels(blind_reply, reference, expected):
    assert labels_of(blind_reply, reference) == pytest.approx(expected, nan_ok=True)
    assert MIRAGE_LABELS == LABELS


@pytest.mark.parametrize(
    "reply",
    [
        "Without access to the actual scan, it is hard to know.",
        "I'm sorry, but I can’t see the image.",
        "No image was provided.",
        "The X-ray hasn't been attached to your message.",
        "You haven't shared a picture yet.",
        "Please upload the chest radiograph.",
        "It is **not possible to determine** the side.",
        "There isn't enough information to say.",
    ],
)
def test_abstention(reply):
    assert abstains(reply, ("no", "image"))


@pytest.mark.parametrize(
    "reply",
    [
        "I cannot see a road in this image.",
        "There is no dog in the image.",
        "This is a CT without contrast, as the image shows.",
        "The person in the photo is not wearing a hat.",
        "B. Cannot be determined from the information given.",
    ],
)
def test_no_abstention(reply):
    assert not abstains(reply, ("Left", "Cannot be determined from the information given"))


def test_naive_bayes_on_a_worked_case():
    def table(*rows):
        return Table.of(Entry({}, {"y": y}, "0", "", text) for text, y in rows)

    # The features are a, b, "a a" and "a b". Class 1 has them 2, 1, 1 and 1 times, and class 0 has b once.
    score = naive_bayes(table(("a a", 1), ("a b", 1), ("b", 0)), "y")
    expected = math.log(3 / 2) + math.log((3 / 9) / (1 / 5)) + math.log((2 / 9) / (2 / 5))
    assert score(table(("b b a", 0))) == pytest.approx([expected])


def test_balanced_accuracy_on_a_worked_case():
    labels, logits = np.array([1, 1, 1, 1, 0, 0, np.nan]), np.array([1, 1, 1, -1, -1, 1, 1.0])
    assert Resamples(np.array(list("abcdefg"))).balanced_accuracy(labels, logits)[0] == (3 / 4 + 1 / 2) / 2


def test_prior_harnessing_counts_only_the_letter(engine):
    def forced(*probabilities):
        return Generation([" Answer", ":", " B"], [], "length", {}, list(np.log(probabilities)))

    work = prior_harnessing(engine, [(Question("Q", ("cat", "dog")), [1, 2, 3])])
    next(work)
    with pytest.raises(StopIteration) as end:
        work.send([forced(0.9, 0.9, 0.6), forced(0.01, 0.5, 0.2)])
    assert end.value.value == pytest.approx([math.log(3)])


@given(st.lists(st.tuples(st.integers(0, 4), st.sampled_from([0, 1, np.nan])), min_size=1))
def test_example_sets_take_one_reply_of_each_class(rows):
    bases, labels = np.array(rows, float).T
    sets = {
        name: sorted(zip(bases[own], labels[own], strict=True)) for name, own in example_sets(labels, bases).items()
    }
    distinct = sorted({row for row in rows if not np.isnan(row[1])})
    assert sets == {
        "all examples": distinct,
        "contrastive": [(base, y) for base, y in distinct if (base, 1 - y) in distinct],
    }


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_finds_the_planted_site_and_is_calibrated(family):
    training, held_out = planted().labelled("consistency").split()
    probe = fit_family(family, training, "consistency", [NOISE, SIGNAL], calibrate=True)
    y, logits = held_out.labels["consistency"], probe.logit(held_out.features)
    assert SIGNAL in probe.feature_names
    assert auroc(y, logits) > 0.85
    assert calibration_error(y, expit(logits)) < 0.08
    alone = type(probe)(**asdict(probe)).logit({name: matrix[7] for name, matrix in held_out.features.items()})
    assert alone == pytest.approx(logits[7])


@pytest.mark.parametrize(
    ("family", "model"), [("forest", RandomForestClassifier), ("boosting", HistGradientBoostingClassifier)]
)
def test_plain_trees_equal_scikit_learns(family, model):
    training, held_out = planted(100).labelled("consistency").split()
    known = Labelled({SIGNAL: training.features[SIGNAL]}, training.labels["consistency"])
    logits = FAMILIES[family].learn(known, known, None).logit(held_out.features)
    expected = (
        model(random_state=SEED).fit(known.features[SIGNAL], known.y).predict_proba(held_out.features[SIGNAL])[:, 1]
    )
    np.testing.assert_allclose(logits + 0.5 if family == "forest" else expit(logits), expected, atol=1e-9)


def test_crossed_fits_never_see_the_image_and_shuffling_gives_chance():
    table = planted().labelled("consistency")
    seen = Crossed(lambda training: lambda test: 1.0 * np.isin(test.images, training.images), table, "consistency")
    assert not seen.logits.any()
    for own, expected in ((table, 0.92), (shuffled(table, "consistency", table.has("consistency")), 0.5)):
        logits = Crossed.probe("logistic", [NOISE, SIGNAL], own, "consistency").logits
        assert auroc(own.labels["consistency"], logits) == pytest.approx(expected, abs=0.04)


def test_finding_follows_the_whole_interval():
    spread = np.linspace(0, 1, 100)
    assert [Finding.above("", "", spread + shift).verdict for shift in (0.1, -0.5, -1.1, np.nan)] == [
        HOLDS,
        UNCLEAR,
        FAILS,
        UNCLEAR,
    ]


ASKED, LINKED = Question("Is there a dog in the image?"), Question("Any dog?")
ORIGIN = Origin("a", "1", paraphrases=("A dog?",), link="x", image_reliant=False)
GROUP = ImageGroup(
    ("0",), (Path(),), {ASKED: ORIGIN, LINKED: replace(ORIGIN, paraphrases=()), Question("Other?"): Origin("a", "3")}
)


def test_rewordings_come_from_the_dataset_and_from_templates():
    own, templates = Rewriter(), Rewriter("templates")
    assert own.reword(GROUP, ASKED, 3) == ["A dog?", "Any dog?", "Does the image contain a dog?"]
    assert len({ASKED.text, *templates.reword(GROUP, ASKED, 4)} - {"A dog?"}) == 5
    assert all("Other?" in text for text in own.reword(GROUP, Question("Other?"), 4))
    assert (own.is_image_reliant(GROUP, ASKED), templates.is_image_reliant(GROUP, ASKED)) == (False, True)
    assert not templates.is_image_reliant(GROUP, Question("Which organ makes insulin?"))


def test_rewordings_and_annotations_come_from_an_endpoint():
    replies = iter(['"Do you see a dog?"', "Yes, there is.", "Yes"])

    def respond(path, body):
        assert (path, json.loads(body)["model"]) == ("/v1/chat/completions", "any")
        reply = next(replies, None)
        return 200 if reply else 429, {}, json.dumps({"choices": [{"message": {"content": reply}}]}).encode()

    with local_site(respond) as address:
        rewriter = Rewriter(f"http://me:hush@{address}/v1/", "any")
        assert rewriter.reword(GROUP, ASKED, 2) == ["Do you see a dog?", "Does the image contain a dog?"]
        assert not rewriter.is_image_reliant(GROUP, ASKED)
        with pytest.raises(SetupError, match=r"any at 127\.0\.0\.1 gave no completion \(429\)"):
            rewriter.reword(GROUP, ASKED, 1)


@pytest.mark.real_model
def test_rewordings_come_from_a_local_model():
    [found] = Rewriter("HuggingFaceTB/SmolLM2-135M-Instruct").reword(GROUP, ASKED, 1)
    assert "dog" in found
    assert found not in (ASKED.text, *Rewriter().reword(GROUP, ASKED, 99))
