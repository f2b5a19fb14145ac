"""Ridge regression with exact leave-one-image-out predictions, for every penalty from one decomposition."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from groundglass.probes.features import Features
from groundglass.probes.linear import LinearProbe
from groundglass.probes.measures import Column

# Per hidden feature, so that they suit any width of model.
PENALTIES = (0.03, 0.1, 0.3, 1, 3, 10, 30, 100)


class Regression(NamedTuple):
    probe: LinearProbe
    # For each row, from the fit without its image, in standard deviations of the target.
    predictions: Column


def standardise(features: Features) -> tuple[Column, Column, Column]:
    """The features side by side with mean 0 and variance 1, and the mean and scale that did it."""
    x = np.hstack(list(features.values()), dtype=np.float64)
    mean, spread = x.mean(axis=0), x.std(axis=0)
    scale = 1 / np.where(spread > 1e-6, spread, np.inf)
    return (x - mean) * scale, mean, scale


def as_probe(features: Features, weights: Column, mean: Column, intercept: float) -> LinearProbe:
    """From weights for the centred features, side by side."""
    widths = [matrix.shape[1] for matrix in features.values()]
    rounded = weights.astype(np.float32)
    return LinearProbe(
        dict(zip(features, np.split(rounded, np.cumsum(widths)[:-1]), strict=True)), float(intercept - mean @ rounded)
    )


def regress(
    hidden: Features, known: Features, targets: dict[str, Column], images: NDArray[np.str_]
) -> dict[str, Regression]:
    """Predict what `known` leaves unexplained of each target, with the penalty that does so best.

    With that part included, the predictions would betray each row's own target to a later fit that also has `known`.
    """
    both, mean, scale = standardise(hidden | known)
    x, z = np.split(both, [sum(matrix.shape[1] for matrix in hidden.values())], axis=1)
    y = np.column_stack(list(targets.values()))
    y = (y - y.mean(axis=0)) / np.maximum(y.std(axis=0), 1e-6)
    # Statistics that only repeat each other, up to rounding, count once.
    inverse = np.linalg.pinv(z, rcond=1e-4)
    explained = inverse @ x
    x, y = x - z @ explained, y - z @ (inverse @ y)

    variances, axes = np.linalg.eigh(x.T @ x)
    rotated = x @ axes
    damping = 1 / (variances + x.shape[1] * np.array(PENALTIES)[:, None])
    coefficients = damping[:, :, None] * (rotated.T @ y)
    residuals, unexplained = y - rotated @ coefficients, y.copy()
    order = np.argsort(images, kind="stable")
    for rows in np.split(order, np.unique(images[order], return_index=True)[1][1:]):
        # The mean and `known` are fitted without the image too, or a light penalty would recover its targets from them.
        remainder = (1 + 1e-9) * np.eye(len(rows)) - 1 / len(y) - z[rows] @ inverse[:, rows]
        leverage = (rotated[rows] * damping[:, None]) @ rotated[rows].T
        unexplained[rows] = np.linalg.solve(remainder, y[rows])
        residuals[:, rows] = np.linalg.solve(remainder - leverage, residuals[:, rows])

    errors = np.square(residuals).mean(axis=1)
    fits = {}
    for column, (name, best) in enumerate(zip(targets, errors.argmin(axis=0), strict=True)):
        weights = axes @ coefficients[best, :, column]
        probe = as_probe(hidden | known, np.r_[weights, -explained @ weights] * scale, mean, 0)
        fits[name] = Regression(probe, unexplained[:, column] - residuals[best, :, column])
    return fits
