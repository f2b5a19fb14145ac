"""Fits `verify=auto`, and replays it on labels, which hold every pass that it could make."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from groundglass.images.perturbations import PERTURBATIONS
from groundglass.labels import BLIND, EMBEDDINGS, mirage_probability
from groundglass.probes.measures import Column
from groundglass.probes.scores import mirage_score
from groundglass.probes.verifier import Verifier, still_same, summarise_steps, wants_blind_pass

# In passes over a new image, which a variant is. These two skip the vision tower.
COSTS = {BLIND: 0.1, EMBEDDINGS: 0.3}
# The mean cost of an answer, with its own pass: under 2 by enough for traffic that is a little harder.
BUDGET = 1.95
MAX_VARIANTS, MIN_ROWS_OF_A_CLASS = 6, 5
# Nothing is spent on a probability past 0.99, however much of the budget is left.
_LEAST_VARIANCE = 0.01

# A table's labels, with its probes' out-of-fold `probe.consistency`, `probe.mirage` and `probe.content_free`.
Columns = dict[str, Column]


class Replayed(NamedTuple):
    consistency: Column
    mirage: Column
    passes: Column


def fit_verifier(columns: Columns) -> Verifier | None:
    """With the noisy embeddings as its first step, if that is worth what it takes from the variants' budget."""
    plans = [plan for embeddings in (False, True) if (plan := fit_plan(columns, embeddings))]
    errors = [np.square(replay(plan, columns).consistency - columns["consistency"]).mean() for plan in plans]
    return plans[np.argmin(errors)] if plans else None


def fit_plan(columns: Columns, embeddings: bool, budget: float = BUDGET) -> Verifier | None:
    if embeddings and not has_embeddings(columns):
        return None
    order, steps = [EMBEDDINGS] * embeddings + _most_telling(columns), {}
    for count, step in enumerate(order, start=1):
        rows = np.broadcast_to(still_same(order[:count], columns), columns["consistency"].shape)
        y = columns["consistency"][rows]
        if min(y.sum(), (1 - y).sum()) < MIN_ROWS_OF_A_CLASS:
            break
        x = summarise_steps(order[:count], columns["probe.consistency"], columns)
        model = LogisticRegression(max_iter=1000).fit(x[rows], y)
        steps[step] = np.r_[model.coef_[0], model.intercept_]
    if not steps:
        return None
    verifiers = (
        replace(Verifier(steps, 0), least_variance=float(each)) for each in np.geomspace(_LEAST_VARIANCE, 0.25, 60)
    )
    return next(each for each in verifiers if replay(each, columns).passes.mean() <= budget)


def has_embeddings(columns: Columns) -> bool:
    """The first labels were made without that pass."""
    return not np.isnan(columns.get(f"log_odds.{EMBEDDINGS}", np.nan)).any()


def replay(verifier: Verifier | None, columns: Columns) -> Replayed:
    """Without a verifier, every pass is made."""
    blind = wants_blind_pass(columns["probe.mirage"]) | (verifier is None)
    measured, empty = mirage_probability(columns[f"same.{BLIND}"], columns["evidence"]), columns["probe.content_free"]
    mirage = np.where(blind, mirage_score(empty, measured), columns["probe.mirage"])
    passes = 1 + COSTS[BLIND] * blind
    if verifier is None:
        return Replayed(columns["consistency"], mirage, passes + len(PERTURBATIONS))
    probability = probed = columns["probe.consistency"]
    going = np.ones(len(probed), bool)
    for step in verifier.steps:
        going &= verifier.is_unsure(probability, step)
        probability = np.where(going, verifier.after(step, probed, columns), probability)
        passes += COSTS.get(step, 1) * going
    return Replayed(probability, mirage, passes)


def _most_telling(columns: Columns) -> list[str]:
    """Each next variant is the one that changes the most answers which those before it left alone."""
    changed = {name: columns[f"same.{name}"] == 0 for name in PERTURBATIONS}
    order = []
    for _ in range(MAX_VARIANTS):
        order.append(best := max(changed, key=lambda name: changed[name].sum()))
        found = changed.pop(best)
        changed = {name: rows & ~found for name, rows in changed.items()}
    return order
