"""How close predictions come to measurements, and the two yardsticks for that: the MAC line and the noise floor."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

# Keeps R² finite where all the measurements are equal.
_LEAST_VARIANCE = 1e-12


@dataclass(frozen=True)
class Scores:
    """How close some predictions came to their measurements.

    Attributes:
        r2: The coefficient of determination, R².
        mse: The mean squared error, in ms².
        mape: The mean absolute error relative to the measurement, in percent.
        within_10: The percentage of the predictions that lie within 10% of their measurement.
    """

    r2: float
    mse: float
    mape: float
    within_10: float


def score(predicted_ms: np.ndarray, measured_ms: np.ndarray, weight: np.ndarray | None = None) -> Scores:
    """Returns the scores of these predictions. `weight` applies to the two relative ones only."""
    mse = float(np.mean((predicted_ms - measured_ms) ** 2))
    relative_error = np.abs(predicted_ms / measured_ms - 1)
    return Scores(
        r2=1 - mse / max(float(np.var(measured_ms)), _LEAST_VARIANCE),
        mse=mse,
        mape=100 * float(np.average(relative_error, weights=weight)),
        within_10=100 * float(np.average(relative_error <= 0.1, weights=weight)),
    )


def noise_floor(visits_ms: Sequence[Sequence[float]]) -> Scores | None:
    """Returns what a perfect predictor would score, given each graph's visits. None if no graph has two.

    It is a split-half estimate: the error is half the gap between the medians of a graph's odd and even visits.
    """
    halves_ms = np.array([(np.median(visits[::2]), np.median(visits[1::2])) for visits in visits_ms if len(visits) > 1])
    return score(halves_ms[:, 0], halves_ms.mean(axis=1)) if len(halves_ms) else None


def mac_line(macs: np.ndarray, measured_ms: np.ndarray) -> np.polynomial.Polynomial:
    """Returns the baseline: a straight line from MACs to milliseconds.

    It is fitted by non-negative least squares, on relative error as the predictor is.
    """
    unit = max(macs.max(), 1)  # Brings both columns to one magnitude, for the solver.
    amounts = np.stack([np.ones(len(macs)), macs / unit], axis=1)
    coefficients, _ = nnls(amounts / measured_ms[:, None], np.ones(len(macs)))
    return np.polynomial.Polynomial(coefficients / (1, unit))
