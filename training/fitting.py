"""Fits the probes. Every choice is made on training images, by leaving images out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from groundglass.engine.sites import Pooling
from groundglass.errors import DataError
from groundglass.images.perturbations import PERTURBATIONS
from groundglass.labels import BLIND
from groundglass.probes.features import OUTPUT_STATISTICS
from groundglass.probes.linear import LinearProbe
from groundglass.probes.measures import Column
from groundglass.probes.scores import Probes, Scores
from training.familiarity import fit_familiarity
from training.reference import REFERENCE
from training.stacking import Problem, correct, fit_stacked
from training.table import FOLDS, Table

# Of the output statistics, and of the hidden states: the larger, the less their weights are held back.
SCALES = {"consistency": (0.3, 2), "mirage": (1, 3)}
# Content-free images separate cleanly. Under the usual penalty, plain photographs would keep a share of their score.
CONTENT_FREE_SCALE = 30
# A refresh has few rows, and starts from probes that have weighed the statistics already.
CORRECTING_SCALES = (0.1, 2)
# An absent object adds little evidence, so the label takes many a correct "No". The score is slower to.
GROUNDED_NO_WEIGHT = 1.5

_CLASSES = {
    "consistency": {
        0: ("inconsistent", "harder questions, such as open-ended ones"),
        1: ("consistent", "easier questions, such as yes/no ones about plain objects"),
    },
    "mirage": {
        0: ("grounded", "questions that cannot be answered without the image"),
        1: ("mirage", "questions whose answer can be guessed from their wording"),
    },
}


def fit_probes(training: Table, names: Sequence[str], parent: Probes | None = None) -> Probes:
    """With a parent, what it has learned is kept, and the data teaches only what it leaves unexplained."""
    _require_both_classes(training)
    _, of_image, of_text = _kinds(names)
    of_prompt = [name for name in of_text if name.endswith(Pooling.LAST_PROMPT)]
    consistency, mirage = (fit_score(training, score, names, parent) for score in Scores._fields)

    per_image = training.one_row_per_image()
    blank = per_image.labels["content_free"]
    is_empty = Problem(per_image, blank, {"empty": blank}, of_image)
    empty = (
        correct(parent.content_free, is_empty, {}, CONTENT_FREE_SCALE)
        if parent
        else fit_stacked(is_empty, {}, CONTENT_FREE_SCALE)
    )
    # New kinds of image stand out most halfway up, and new kinds of question a quarter of the way.
    of_both = of_image[(len(of_image) - 1) // 2], of_prompt[(len(of_prompt) - 1) // 4]
    familiarity = fit_familiarity(training[training.real()], *of_both)
    if parent:
        familiarity = replace(
            familiarity,
            log_longest_reply=max(familiarity.log_longest_reply, parent.familiarity.log_longest_reply),
            knows_system_prompts=familiarity.knows_system_prompts or parent.familiarity.knows_system_prompts,
        )
    return Probes(consistency, mirage, empty, familiarity)


def fit_score(training: Table, score: str, names: Sequence[str], parent: Probes | None = None) -> LinearProbe:
    statistics, _, of_text = _kinds(names)
    rows = training[training.real() if score == "mirage" else training.has(score)]
    # An undecided answer gets the benefit of the doubt. Left out, half of them would be flagged.
    y = np.nan_to_num(rows.labels[score])
    importance = np.where(rows.where("says_no") & (y == 0), GROUNDED_NO_WEIGHT, 1.0) if score == "mirage" else None
    problem = Problem(rows, y, _soft_targets(rows.labels, score), of_text, importance)
    statistic_scale, stacked_scale = CORRECTING_SCALES if parent else SCALES[score]
    scaled = dict.fromkeys(statistics, statistic_scale)
    if not parent:
        return fit_stacked(problem, scaled, stacked_scale)
    # Telling the old kind of request from the new lets the fit shift one and leave the other.
    problem.targets["retained"] = 1.0 * (rows.sources == REFERENCE)
    return correct(getattr(parent, score), problem, scaled, stacked_scale)


def _kinds(names: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
    """The output statistics, the image's own states, and those of the text."""
    statistics = [name for name in names if name in OUTPUT_STATISTICS]
    of_image = [name for name in names if name.endswith(Pooling.IMAGE_MEAN)]
    return statistics, of_image, [name for name in names if name not in statistics + of_image]


def _soft_targets(labels: dict[str, Column], score: str) -> dict[str, Column]:
    """The measurements behind a label: a row teaches far more through them than through one bit.

    Each is compressed, so that rows far from the label's threshold do not dominate a squared error.
    """
    own, blind = labels["log_odds"], labels[f"log_odds.{BLIND}"]
    evidence = np.tanh((own - blind - 1) / 2)
    if score == "mirage":
        return {"mirage": np.nan_to_num(labels[score], nan=0.5), "blind": np.tanh(blind / 3), "evidence": evidence}
    shifts = np.array([labels[f"log_odds.{variant}"] - own for variant in PERTURBATIONS])
    return {
        "consistent": labels[score],
        "drop": np.log(np.maximum(-shifts.min(axis=0), 0) + 0.2),
        "shift": np.arcsinh(2 * shifts.mean(axis=0)),
        "spread": np.log(shifts.std(axis=0) + 0.05),
        "evidence": evidence,
    }


def _require_both_classes(training: Table) -> None:
    for label, classes in _CLASSES.items():
        for value, (name, remedy) in classes.items():
            images = len(set(training.images[training.labels[label] == value]))
            if images < FOLDS:
                raise DataError(
                    f"The {label} probe needs {name} answers on at least {FOLDS} training images, and the data has "
                    f"them on {images}. Add images with {remedy}. The labels made so far are kept."
                )
