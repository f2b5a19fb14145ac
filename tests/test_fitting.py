import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from groundglass.errors import DataError
from groundglass.probes.linear import LinearProbe, Probes
from training.evaluation import auroc, calibration_error, resample_by_image
from training.fitting import fit_probe, fit_probes
from training.promotion import compare
from training.table import Table

SITES = [f"site{n}" for n in range(6)]


def planted(images=400, strength=3.0):
    """Labels drawn from the first feature of one site, which is far from standardised."""
    rng = np.random.default_rng(0)
    rows = 5 * images
    features = {site: rng.normal(50, 10, (rows, 16)).astype(np.float32) for site in SITES}
    labels = (rng.random(rows) < expit(strength * (features["site3"][:, 0] - 50) / 10 + 1)).astype(float)
    content_free = (np.arange(rows) % 5 == 0).astype(float)
    return Table(
        features,
        {"consistency": labels, "mirage": labels.copy(), "content_free": content_free},
        np.repeat([f"{n:x}" for n in range(images)], 5),
        np.full(rows, "planted"),
    )


def probes_with(consistency, mirage, content_free_bias=9.0):
    def probe(site):
        return LinearProbe({site: np.eye(16, dtype=np.float32)[0] / 10}, -5)

    return Probes(probe(consistency), probe(mirage), LinearProbe({"site0": np.zeros(16)}, content_free_bias))


def test_planted_signal_is_recovered_and_calibrated():
    training, held_out = planted().split()
    assert not set(training.images) & set(held_out.images)
    probe = fit_probe(training, "consistency", SITES)
    labels, predicted = held_out.labels["consistency"], expit(probe.logit(held_out.features))
    assert "site3" in probe.weights
    assert auroc(labels, predicted) > auroc(labels, held_out.features["site3"][:, 0]) - 0.02 > 0.85
    assert calibration_error(labels, predicted) < 0.06


def test_labels_without_signal_give_chance_and_no_confidence():
    training, held_out = planted(strength=0).split()
    predicted = expit(fit_probe(training, "consistency", SITES).logit(held_out.features))
    assert auroc(held_out.labels["consistency"], predicted) == pytest.approx(0.5, abs=0.08)
    assert predicted.std() < 0.06


def test_single_class_says_what_to_add():
    table = planted(20)
    table.labels["mirage"][:] = 0
    with pytest.raises(DataError, match=r"needs mirage answers .* on 0\. Add images with questions whose answer"):
        fit_probes(table, SITES)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5))))
def test_auroc_equals_scikit_learns(rows):
    labels, scores = np.array([*rows, (0, 1), (1, 1)], float).T
    assert auroc(np.append(labels, np.nan), np.append(scores, 9)) == pytest.approx(roc_auc_score(labels, scores))


def test_calibration_error_on_a_worked_case():
    assert calibration_error(np.array([0, 1, 1, 1]), np.array([0.25, 0.25, 1, 0.9])) == pytest.approx(0.15)


def test_resamples_keep_an_images_rows_together():
    for drawn in resample_by_image(np.array(["a", "b", "a", "c"])):
        counts = np.bincount(drawn, minlength=4)
        assert (counts[0], counts[1:].sum()) == (counts[2], 3)


@pytest.mark.parametrize(
    ("new", "serving", "images", "promote", "reason"),
    [
        (("site3", "site3"), ("site1", "site1"), 50, True, "is clearly better"),
        (("site1", "site1"), ("site1", "site1"), 50, False, "not clearly better"),
        (("site3", "site1"), ("site1", "site3"), 50, False, "mirage AUROC is clearly lower"),
        (("site3", "site3", -9), ("site1", "site1"), 50, False, "fewer content-free"),
        (("site3", "site3"), ("site1", "site1"), 9, False, "there are 9"),
    ],
)
def test_only_clearly_better_probes_are_promoted(new, serving, images, promote, reason):
    verdict = compare(probes_with(*new), probes_with(*serving), planted(images))
    assert verdict.promote is promote
    assert reason in verdict.reason
