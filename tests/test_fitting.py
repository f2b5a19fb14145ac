from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from groundglass.errors import DataError
from groundglass.images.perturbations import PERTURBATIONS
from groundglass.probes.features import OUTPUT_STATISTICS
from groundglass.probes.linear import LinearProbe
from groundglass.probes.measures import Resamples, auroc, calibration_error
from groundglass.probes.scores import Probes
from training import ridge
from training.evaluation import cross_validate, summarise
from training.familiarity import fit_familiarity
from training.fitting import fit_probes
from training.promotion import compare
from training.table import CONTENT_FREE, Table

SITES = [f"residual.{n}.{pooling}" for n in range(3) for pooling in ("last_prompt", "answer_mean", "image_mean")]
NAMES = [*SITES, *OUTPUT_STATISTICS]
SIGNAL, NOISE = "residual.1.answer_mean", "residual.0.answer_mean"


def planted(images=400):
    """Labels drawn from the first feature of one site, which is far from standardised."""
    rng = np.random.default_rng(0)
    rows = 5 * images
    features = {name: rng.normal(50, 10, (rows, 16 if name in SITES else 1)).astype(np.float32) for name in NAMES}
    latent = 0.3 * (features[SIGNAL][:, 0] - 50) + 1 + rng.logistic(size=rows)
    features["output.has_system"][:] = 0
    empty = np.arange(rows) % 5 == 0
    measured = {"consistency": latent > 0, "mirage": latent > 0, "correct": latent > 0}
    measured |= {"log_odds": latent * 0, "log_odds.blind": latent}
    measured |= {f"log_odds.{name}": latent + number for number, name in enumerate(PERTURBATIONS)}
    features["residual.2.image_mean"][empty, :4] += 200
    return Table(
        features,
        {name: np.where(empty, np.nan, column) for name, column in measured.items()} | {"content_free": 1.0 * empty},
        np.repeat([f"{n:x}" for n in range(images)], 5),
        np.where(empty, CONTENT_FREE, "planted"),
        rng.choice(["one", "two words"], rows).astype(object),
    )


def probes_with(consistency, mirage, content_free_bias=9.0):
    def probe(site):
        return LinearProbe({site: np.eye(16, dtype=np.float32)[0] / 10}, -5)

    return Probes(probe(consistency), probe(mirage), LinearProbe({NOISE: np.zeros(16)}, content_free_bias), None)


def overall(table):
    metrics = summarise(cross_validate(table, lambda training: fit_probes(training, NAMES))[1])
    return [result for result in metrics.results if result.data == "all"], metrics.shares


@pytest.fixture(autouse=True)
def _few_resamples(monkeypatch):
    monkeypatch.setattr("groundglass.probes.measures.RESAMPLES", 100)


def test_planted_signal_is_recovered_and_calibrated():
    table = planted()
    (consistency, mirage), shares = overall(table)
    ceiling = auroc(table.labels["consistency"], table.features[SIGNAL][:, 0])
    for result in (consistency, mirage):
        assert result.auroc.value > ceiling - 0.02 > 0.85
        assert result.calibration_error < 0.04
        assert result.rivals["text only"].lead.interval[0] > 0.3
    # The papers read the last prompt token for one score, and the answer for the other.
    assert consistency.rivals["paper's probe"].auroc < 0.55 < 0.85 < mirage.rivals["paper's probe"].auroc
    assert (shares[0].rows, shares[0].value) == (400, 1)


def test_shuffled_labels_give_chance_and_no_confidence():
    table = planted()
    real = np.flatnonzero(table.has("consistency"))
    shuffled = np.random.default_rng(1).permutation(real)
    for column in table.labels.values():
        column[real] = column[shuffled]
    for result in overall(table)[0]:
        assert result.auroc.value == pytest.approx(0.5, abs=0.05)
    training, held_out = table.split()
    assert expit(fit_probes(training, NAMES).consistency.logit(held_out.features)).std() < 0.08


def test_a_no_needs_more_to_be_flagged_than_the_same_other_answer():
    table = planted()
    # Every row comes as a "No" and as another answer, with the same label.
    twice = table[np.r_[np.arange(len(table)), np.arange(len(table))]]
    twice.features["output.says_no"][:, 0] = np.repeat([0, 1], len(table))
    probes = fit_probes(twice, NAMES)
    assert probes.mirage.weights["output.says_no"] == pytest.approx(-np.log(1.5), abs=0.05)
    assert probes.consistency.weights["output.says_no"] == pytest.approx(0, abs=0.01)


def test_no_row_is_scored_by_probes_that_saw_its_image():
    table, seen = planted(60), []

    def fit(training):
        seen.append(set(training.images))
        return replace(fit_probes(training, NAMES), consistency=LinearProbe({NOISE: np.zeros(16)}, len(seen) - 1))

    _, validated = cross_validate(table, fit)
    fits = np.log(1 / (1 / validated.predicted["consistency"] - 1)).round().astype(int)
    assert len(fits) == len(table)
    assert not [image for image, index in zip(validated.table.images, fits, strict=True) if image in seen[index]]


def test_ridge_predictions_equal_refits_without_each_image(monkeypatch):
    monkeypatch.setattr(ridge, "PENALTIES", (2,))
    table = planted(12).labelled("consistency")
    hidden, y = {SIGNAL: table.features[SIGNAL]}, table.labels["log_odds.blind"]
    known = {name: table.features[name] for name in OUTPUT_STATISTICS[:3]}
    fit = ridge.regress(hidden, known, {"y": y}, table.images)["y"]
    x, y = ridge.standardise(hidden)[0], (y - y.mean()) / y.std()
    # So large that the penalty does not hold them back.
    z = 1e5 * ridge.standardise(known)[0]

    def added_by_hidden(seen, scored):
        with_it, without = (Ridge(2 * 16).fit(own[seen], y[seen]).predict(own[scored]) for own in (np.c_[x, z], z))
        return with_it - without

    np.testing.assert_allclose(fit.probe.logit(table.features), added_by_hidden(..., ...), atol=1e-4)
    for image in set(table.images):
        own = table.images == image
        np.testing.assert_allclose(fit.predictions[own], added_by_hidden(~own, own), atol=1e-6)


def wide_noise(seed, images):
    """More features than rows, as in a real build of under 200 images."""
    rng = np.random.default_rng(seed)
    known = {name: rng.normal(size=(4 * images, 1)) for name in OUTPUT_STATISTICS}
    return {NOISE: rng.normal(size=(4 * images, 400))}, known, rng.normal(size=4 * images), np.arange(images).repeat(4)


def test_left_out_predictions_from_wide_noise_say_nothing_of_their_targets():
    correlations = []
    for seed in range(5):
        hidden, known, y, images = wide_noise(seed, 30)
        correlations.append(np.corrcoef(ridge.regress(hidden, known, {"y": y}, images)["y"].predictions, y)[0, 1])
    assert abs(np.mean(correlations)) < 0.15


def test_statistic_that_one_image_alone_has_is_harmless():
    hidden, known, y, images = wide_noise(0, 30)
    known["output.has_system"] = 1.0 * (np.arange(len(y)) == 0)[:, None]
    assert np.abs(ridge.regress(hidden, known, {"y": y}, images)["y"].predictions).max() < 2


def test_departures_from_the_training_data_are_named():
    training, held_out = planted().labelled("consistency").split()
    familiarity = fit_familiarity(training, "residual.0.image_mean", "residual.0.last_prompt")
    assert np.mean(list(familiarity.departures(held_out.features).values())) < 0.03
    moved = {
        "unfamiliar_image": ("residual.0.image_mean", 70),
        "unfamiliar_question": ("residual.0.last_prompt", 70),
        "long_answer": ("output.log_reply_length", 70),
        "system_prompt": ("output.has_system", 1),
    }
    for reason, (name, shift) in moved.items():
        departures = familiarity.departures(held_out.features | {name: held_out.features[name] + shift})
        assert [found for found, rows in departures.items() if rows.mean() > 0.9] == [reason]


def test_single_class_says_what_to_add():
    table = planted(20)
    table.labels["mirage"][:] = 0
    with pytest.raises(DataError, match=r"needs mirage answers .* on 0\. Add images with questions whose answer"):
        fit_probes(table, NAMES)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5))))
def test_auroc_equals_scikit_learns(rows):
    labels, scores = np.array([*rows, (0, 1), (1, 1)], float).T
    assert auroc(np.append(labels, np.nan), np.append(scores, 9)) == pytest.approx(roc_auc_score(labels, scores))


def test_calibration_error_on_a_worked_case():
    assert calibration_error(np.array([0, 1, 1, 1]), np.array([0.25, 0.25, 1, 0.9])) == pytest.approx(0.15)


def test_resamples_keep_an_images_rows_together():
    resamples = Resamples(np.array(["a", "b", "a", "c"]))
    first, second = (resamples.mean(np.eye(4)[row]) for row in (0, 2))
    np.testing.assert_array_equal(first, second)
    assert (first[0], first.min(), first.max()) == (0.25, 0, 0.5)


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.booleans(), st.integers(0, 3))))
def test_resampled_auroc_is_that_of_the_repeated_rows(rows):
    images, labels, scores = map(np.array, zip(*rows, ("a", 0, 1), ("a", 1, 2), strict=True))
    resamples = Resamples(images, count=5)
    for times, found in zip(resamples._times_drawn, resamples.auroc(1.0 * labels, 1.0 * scores), strict=True):
        drawn = np.repeat(np.arange(len(images)), times[np.unique(images, return_inverse=True)[1]])
        expected = roc_auc_score(labels[drawn], scores[drawn]) if len(set(labels[drawn])) == 2 else np.nan
        assert found == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("new", "serving", "images", "promote", "reason"),
    [
        ((SIGNAL, SIGNAL), (NOISE, NOISE), 50, True, "is clearly better"),
        ((NOISE, NOISE), (NOISE, NOISE), 50, False, "not clearly better"),
        ((SIGNAL, NOISE), (NOISE, SIGNAL), 50, False, "mirage AUROC is clearly lower"),
        ((SIGNAL, SIGNAL, -9), (NOISE, NOISE), 50, False, "fewer content-free"),
        ((SIGNAL, SIGNAL), (NOISE, NOISE), 9, False, "there are 9"),
    ],
)
def test_only_clearly_better_probes_are_promoted(new, serving, images, promote, reason):
    verdict = compare(probes_with(*new), probes_with(*serving), planted(images))
    assert verdict.promote is promote
    assert reason in verdict.reason
