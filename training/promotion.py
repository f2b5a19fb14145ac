"""Whether new probes should replace the serving ones."""

from typing import NamedTuple

import numpy as np

from groundglass.probes.linear import Probes, Scores
from training.measures import auroc, interval, resample_by_image
from training.table import Table

# A bootstrap over fewer images gives intervals that are far too narrow.
MIN_HELD_OUT_IMAGES = 10


class Verdict(NamedTuple):
    promote: bool
    reason: str


def compare(new: Probes, serving: Probes, held_out: Table) -> Verdict:
    """Clearly better: the paired interval of the mean AUROC gain is above zero, and nothing is clearly worse."""
    if (images := len(set(held_out.images))) < MIN_HELD_OUT_IMAGES:
        return Verdict(False, f"a comparison takes {MIN_HELD_OUT_IMAGES} held-out images, and there are {images}")
    empty = held_out[held_out.labels["content_free"] == 1].features
    if (new.score(empty).mirage > 0.5).sum() < (serving.score(empty).mirage > 0.5).sum():
        return Verdict(False, "it flags fewer content-free images")

    resamples = list(resample_by_image(held_out.images))
    gains = []
    scored = zip(Scores._fields, new.score(held_out.features), serving.score(held_out.features), strict=True)
    for score, ours, theirs in scored:
        labels = held_out.labels[score]
        gains.append([auroc(labels[rows], ours[rows]) - auroc(labels[rows], theirs[rows]) for rows in resamples])
        if (gain := interval(gains[-1])) and gain[1] < 0:
            return Verdict(False, f"its {score} AUROC is clearly lower on held-out images")
    if not (gain := interval(np.mean(gains, axis=0).tolist())):
        return Verdict(False, "the held-out images have a single class")
    judgement = "clearly" if gain[0] > 0 else "not clearly"
    figures = f"mean AUROC gain {gain[0]:+.3f} to {gain[1]:+.3f}, 95% interval"
    return Verdict(gain[0] > 0, f"it is {judgement} better on held-out images ({figures})")
