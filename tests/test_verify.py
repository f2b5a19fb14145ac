import base64
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from groundglass import InputError, Monitor
from groundglass.decision import doubts
from groundglass.images import Picture
from groundglass.images.perturbations import PERTURBATIONS
from groundglass.probes.features import extract_features
from groundglass.probes.measures import auroc, calibration_error
from groundglass.probes.risk import Calibration, threshold
from groundglass.prompts import Question
from tests.conftest import QUESTIONS
from tests.drawing import encode, shapes
from tests.serving import post, service_in_process
from training.labelling import make_labeller
from training.verifying import BUDGET, COSTS, fit_plan, fit_verifier, replay


@pytest.fixture(scope="module")
def monitor(trained):
    return Monitor(trained)


@pytest.fixture(scope="module")
def labelled(monitor):
    """Images that the probes have not seen, each question with its full labels."""
    labeller, questions = make_labeller(monitor.engine), list(map(Question, QUESTIONS))
    pictures = [Picture(shapes(seed)) for seed in range(100, 110)]
    return [(picture, *each) for picture in pictures for each in labeller.observe([picture], questions)]


def test_full_verification_reports_the_labels(monitor, labelled):
    kinds = set()
    for picture, seen, generation in labelled[::2]:
        prediction = monitor.predict(picture, seen.question.text, verify="full")
        found = prediction.verification
        assert prediction.consistency_probability == seen.consistent
        assert found.ran == ["blind", *PERTURBATIONS]
        assert found.changed == {name: reply for name, reply in seen.variant_replies.items() if reply != seen.reply}
        assert (found.majority_answer == seen.reply) == (len(found.changed) <= 7)
        assert (found.blind_answer, found.evidence) == (seen.blind_reply, pytest.approx(seen.evidence, abs=1e-2))
        if seen.mirage is not None:
            blank = expit(monitor.bundle.probes.content_free.logit(extract_features(seen.question, generation)))
            assert prediction.mirage_score == pytest.approx(max(blank, float(seen.mirage)), abs=1e-3)
        if prediction.mirage_score > 0.5:
            assert found.mechanism_hypothesis == ("textual_bias" if found.prior_harnessing > 0 else "spurious_image")
        else:
            assert found.mechanism_hypothesis is found.prior_harnessing is None
        assert (prediction.decision == "accept") == (
            seen.consistent and prediction.mirage_score < 0.5 and prediction.in_distribution
        )
        kinds.add((seen.consistent, seen.mirage))
    assert {(True, True), (True, False), (False, False)} <= kinds


@pytest.mark.parametrize("embeddings", [False, True])
def test_auto_does_what_its_replay_in_training_does(monitor, labelled, monkeypatch, embeddings):
    probes = monitor.bundle.probes
    rows = []
    for _, seen, generation in labelled:
        features = extract_features(seen.question, generation)
        scores = probes.score(features)._asdict() | {"content_free": expit(probes.content_free.logit(features))}
        rows.append(seen.labels() | {f"probe.{name}": value for name, value in scores.items()})
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0] if name != "mirage"}
    monkeypatch.setattr("training.verifying.MIN_ROWS_OF_A_CLASS", 1)
    verifier = fit_plan(columns, embeddings, budget=2.5)
    monkeypatch.setattr(monitor, "bundle", replace(monitor.bundle, probes=replace(probes, verifier=verifier)))
    ran = []
    for (picture, seen, _), *expected in zip(labelled, *replay(verifier, columns), strict=True):
        prediction = monitor.predict(picture, seen.question.text, verify="auto")
        ran.append(prediction.verification.ran)
        passes = 1 + sum(COSTS.get(step, 1) for step in ran[-1])
        assert (prediction.consistency_probability, prediction.mirage_score, passes) == pytest.approx(
            expected, abs=1e-2
        )
        assert list(prediction.verification.changed) in ([], ran[-1][-1:])
    assert len(set(map(len, ran))) > 2
    assert any("embeddings" in steps for steps in ran) == embeddings


def simulated(rows, telling_embeddings):
    rng = np.random.default_rng(rows)
    known, hidden = rng.normal(size=(2, rows))
    same = {name: 2 * (known + hidden) + rng.logistic(size=rows) > -3 + 2 * (name == "crop") for name in PERTURBATIONS}
    columns = {f"same.{name}": 1.0 * own for name, own in same.items()} | {
        "consistency": 1.0 * np.all(list(same.values()), axis=0)
    }
    columns |= {f"log_odds.{name}": rng.normal(size=rows) for name in same}
    columns["log_odds.embeddings"] = hidden if telling_embeddings else rng.normal(size=rows)
    zeros = dict.fromkeys(("log_odds", "same.blind", "evidence", "probe.mirage", "probe.content_free"), np.zeros(rows))
    return columns | zeros | {"probe.consistency": expit(1.5 * known - 0.5)}


@pytest.mark.parametrize("telling", [False, True])
def test_verifier_keeps_its_budget_and_its_calibration_on_new_rows(telling):
    verifier, new = fit_verifier(simulated(3000, telling)), simulated(3001, telling)
    replayed, y = replay(verifier, new), new["consistency"]
    assert list(verifier.steps)[: 1 + telling] == ["embeddings", "crop"][not telling :]
    assert BUDGET - 0.2 < replayed.passes.mean() <= 2
    assert auroc(y, replayed.consistency) > auroc(y, new["probe.consistency"]) + 0.05
    assert calibration_error(y, replayed.consistency) < 0.04


def calibration(rng, images, questions, risk, score=0.99):
    """An image's answers are all inconsistent or none is, which is the hardest case."""
    consistent = np.repeat(rng.random(images) >= risk, questions)
    return Calibration(np.repeat(np.arange(images), questions), consistent, {"none": np.full(len(consistent), score)})


@pytest.mark.parametrize(("images", "questions"), [(40, 20), (300, 1)])
def test_threshold_is_rarely_given_where_the_risk_is_exceeded(images, questions):
    rng = np.random.default_rng(0)
    assert (
        np.mean(
            [threshold(calibration(rng, images, questions, 0.101), "none", 0.1, 0.9) is not None for _ in range(500)]
        )
        < 0.1
    )


def test_threshold_takes_enough_images_and_follows_the_risk():
    rng = np.random.default_rng(0)
    assert threshold(calibration(rng, 10, 100, 0), "none", 0.1, 0.9) is None
    clean = calibration(rng, 300, 2, 0.02)
    assert [threshold(clean, "none", risk, 0.9) for risk in (0.2, 0.1, 0.005)] == [0.8, 0.9, None]
    clean.scores["none"][::2], clean.consistent[::2] = 0.92, False
    assert threshold(replace(clean), "none", 0.1, 0.9) == 0.95


def test_refresh_inherits_the_threshold_unless_its_own_answers_exceed_the_risk():
    rng = np.random.default_rng(0)
    parent, few, bad = (calibration(rng, images, 2, risk) for images, risk in ((300, 0.02), (10, 0), (10, 0.5)))
    found = [threshold(each, "none", 0.1, 0.9) for each in (few, parent.followed_by(few), parent.followed_by(bad))]
    assert found == [None, 0.9, None]


@given(st.floats(0, 1), st.floats(0, 1), st.sampled_from([None, 0.9]), st.booleans())
def test_no_doubt_only_when_every_condition_holds(consistency, mirage, least, cut_off):
    assert (not doubts(consistency, mirage, least, cut_off)) == (
        least is not None and consistency > least and mirage < 0.5 and not cut_off
    )


def test_bundle_of_format_1_verifies_fully_and_accepts_nothing_unverified(monitor, monkeypatch):
    old = replace(monitor.bundle.probes, verifier=None, calibration=None)
    monkeypatch.setattr(monitor, "bundle", replace(monitor.bundle, probes=old))
    assert "no_threshold" in monitor.predict(shapes(0), "Any water").reasons
    assert monitor.predict(shapes(0), "Any water", verify="auto").verification.mode == "full"
    assert "cut_off" in monitor.predict(shapes(0), "Any water", max_tokens=1).reasons
    with pytest.raises(InputError, match="verify must be"):
        monitor.predict(shapes(0), "Any water", verify="yes")


@pytest.mark.parametrize("records", ["text", "scores"])
def test_both_routes_verify_and_the_record_keeps_what_it_may(configure, records):
    image = encode(shapes(0))
    url = f"data:image/png;base64,{base64.b64encode(image).decode()}"
    message = {
        "role": "user",
        "content": [{"type": "text", "text": "Any water"}, {"type": "image_url", "image_url": url}],
    }
    with service_in_process(configure(records=records)) as client:
        plain, full = (post(client, image, "Any water", style="free", verify=mode).json() for mode in ("none", "full"))
        assert (plain["verification"], len(full["verification"]["ran"])) == (None, 14)
        chat = client.post("/v1/chat/completions", json={"messages": [message], "verify": "full"}).json()["reliability"]
        assert (chat["verification"]["changed"], chat["decision"]) == (
            full["verification"]["changed"],
            full["decision"],
        )
        stored = client.get(f"/predictions/{full['id']}").json()["verification"]
        assert (
            stored == full["verification"]
            if records == "text"
            else "yes" not in str(stored) and "'no'" not in str(stored)
        )
        refused = client.post("/v1/chat/completions", json={"messages": [message], "verify": "auto", "temperature": 1})
        assert (refused.status_code, "verify takes one question" in refused.text) == (400, True)
