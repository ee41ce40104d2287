"""How close predictions come to measurements."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls


@dataclass(frozen=True)
class Scores:
    """`mse` is in ms²; `mape` and `within_10` are in percent."""

    r2: float
    mse: float
    mape: float
    within_10: float


def score(predicted_ms: np.ndarray, measured_ms: np.ndarray, weight: np.ndarray | None = None) -> Scores:
    """`weight` applies to the two relative measures."""
    mse = float(np.mean((predicted_ms - measured_ms) ** 2))
    relative = np.abs(predicted_ms / measured_ms - 1)
    return Scores(
        1 - mse / max(float(np.var(measured_ms)), 1e-12),
        mse,
        100 * float(np.average(relative, weights=weight)),
        100 * float(np.average(relative <= 0.1, weights=weight)),
    )


def noise_floor(visits_ms: Sequence[Sequence[float]]) -> Scores | None:
    """What a perfect predictor would score: half the gap between the medians of alternate visits."""
    halves = np.array([(np.median(v[::2]), np.median(v[1::2])) for v in visits_ms if len(v) > 1])
    return score(halves[:, 0], halves.mean(axis=1)) if len(halves) else None


def mac_line(macs: np.ndarray, measured_ms: np.ndarray) -> np.polynomial.Polynomial:
    """The baseline: a straight line through MACs, fitted on relative error as the predictor is."""
    unit = max(macs.max(), 1)
    amounts = np.stack([np.ones(len(macs)), macs / unit], axis=1)
    return np.polynomial.Polynomial(nnls(amounts / measured_ms[:, None], np.ones(len(macs)))[0] / (1, unit))
