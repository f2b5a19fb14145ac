from dataclasses import replace

import numpy as np
import pytest

from groundglass import Settings
from groundglass.probes.measures import auroc
from groundglass.probes.risk import Calibration
from groundglass.probes.scores import Scores
from tests.test_fitting import NAMES, NOISE, SIGNAL, SITES, planted
from training.evaluation import cross_validate
from training.fitting import fit_probes
from training.promotion import Verdict, compare_refresh, unless_threshold_is_lost
from training.reference import DRAWN_ROWS_OF_A_KIND, REAL_ROWS, pack_reference, unpack_reference
from training.table import Table


@pytest.fixture(scope="module")
def parent():
    training, held_out = planted().split()
    return fit_probes(training, NAMES), held_out, unpack_reference(pack_reference(held_out))


def traffic(signal):
    """New images, on which the labels follow this site."""
    table = planted(500)[2000:].labelled("consistency")
    swapped = {SIGNAL: table.features[signal], signal: table.features[SIGNAL]}
    return replace(table, features=table.features | swapped, sources=np.full(len(table), "audits"))


def refreshed(probes, reference, audits):
    table = Table.of([*audits.entries(NAMES), *reference.entries(NAMES)])
    _, validated = cross_validate(table, lambda training: fit_probes(training, NAMES, probes))
    new, tested = Scores(*(validated.predicted[score] for score in Scores._fields)), validated.table
    return compare_refresh(tested, new, probes.score(tested.features), tested.sources == "audits")


def test_reference_keeps_the_scores_and_no_text_or_hash(parent):
    probes, held_out, reference = parent
    assert (reference.has("consistency").sum(), len(reference)) == (REAL_ROWS, REAL_ROWS + DRAWN_ROWS_OF_A_KIND)
    assert (len(set(reference.images)), set(reference.texts)) == (len(set(held_out.images)), {""})
    rows = [
        np.flatnonzero(held_out.labels["log_odds.blind"] == value)[0]
        for value in reference.labelled("consistency").labels["log_odds.blind"]
    ]
    ours, theirs = (
        probes.score(reference.labelled("consistency").features),
        probes.score(held_out[np.array(rows)].features),
    )
    np.testing.assert_allclose(ours, theirs, atol=0.06)


def test_shifted_traffic_is_learned_and_the_old_kind_kept(parent):
    probes, _, reference = parent
    audits = traffic(SIGNAL)
    # The parent reads its signal too high, and as with a new kind of image, every site shows the difference.
    audits.features[SIGNAL][:, 0] += 8
    for site in SITES:
        audits.features[site][:, 8:] += 40
    verdict = refreshed(probes, reference, audits)
    assert (verdict.promote, "clearly better on held-out audits" in verdict.reason) == (True, True), verdict


def test_traffic_like_the_training_data_changes_nothing(parent):
    assert not refreshed(parent[0], parent[2], traffic(SIGNAL)).promote


def test_gain_that_costs_the_reference_set_is_not_promoted(parent):
    probes, _, reference = parent
    audits = traffic(NOISE)
    assert auroc(audits.labels["consistency"], probes.score(audits.features).consistency) < 0.6
    verdict = refreshed(probes, reference, audits)
    assert (verdict.promote, "worse on the reference set" in verdict.reason) == (False, True)


def test_missing_a_blank_is_not_promoted(parent):
    probes, _, reference = parent
    serving = probes.score(reference.features)
    blind = serving._replace(mirage=np.where(reference.has("consistency"), serving.mirage, 0))
    assert "fewer content-free" in compare_refresh(reference, blind, serving, reference.in_fold(0)).reason


@pytest.mark.parametrize(("inconsistent", "promote"), [(0, True), (5, False)])
def test_refresh_that_would_accept_nothing_is_not_promoted(parent, inconsistent, promote):
    def scored(count, wrong):
        return Calibration(np.arange(count), np.arange(count) >= wrong, {"none": np.ones(count)})

    serving = replace(parent[0], calibration=scored(200, 0))
    new = replace(serving, calibration=serving.calibration.followed_by(scored(20, inconsistent)))
    verdict = unless_threshold_is_lost(Verdict(True, "it is better"), new, serving, Settings())
    assert (verdict.promote, "would accept no answer" in verdict.reason) == (promote, not promote)
