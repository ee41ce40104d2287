"""Calibrates the 90% interval on held-out networks."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from hwprof.predictors.comparison import HeldOut
from hwprof.predictors.dataset import Dataset
from hwprof.predictors.features import columns
from hwprof.predictors.uncertainty import WATCHED, Uncertainty, combined_error

_COVERAGE = 0.9
_NORMAL_90 = 1.645
_LEAST_SCALES = np.array([0.4, 0.05, 0.0])
_MOST_SCALES = np.array([20.0, 2.0, 1.5])


def calibrate(data: Dataset, held_out: HeldOut, visits_ms: Sequence[Sequence[float]], drift: float) -> Uncertainty:
    """Conformal prediction, on errors divided by what each network leads one to expect. `visits_ms` is by network."""
    samples, errors, largest = data.samples, {}, {}
    kernel_errors = np.zeros(len(samples))
    for kind in np.unique(data.kinds).tolist():
        mask = data.kinds == kind
        measured, predicted = samples.latency_ms[mask], held_out.kernels_ms[mask]
        misses, weight = np.abs(np.log(measured / predicted)).clip(max=1), samples.share[mask]
        kernel_errors[mask] = errors[kind] = float(np.average(misses, weights=weight))
        sizes = samples.rows[mask][:, columns(list(WATCHED))].max(axis=0)
        largest[kind] = dict(zip(WATCHED, sizes.tolist(), strict=True))
    parts = held_out.kernels_ms * kernel_errors / held_out.graphs_ms[data.owner]
    by_graph = np.split(parts, np.flatnonzero(np.diff(data.owner)) + 1)
    call_share = 1 - data.sum_by_graph(held_out.kernels_ms) / held_out.graphs_ms
    causes = np.column_stack([list(map(combined_error, by_graph)), call_share])[data.is_network]
    scatter = [np.std(np.log(visits)) / len(visits) ** 0.5 for visits in visits_ms]
    misses = np.abs(np.log(data.call_ms / held_out.graphs_ms))[data.is_network]
    # The interval is for the true median, so the part due to a network's few visits is left out of it.
    kernel_scale, call_scale, _ = _scales(np.column_stack([causes, scatter]), misses)
    return Uncertainty(errors, largest, kernel_scale, call_scale, _NORMAL_90 * drift)


def _scales(causes: np.ndarray, misses: np.ndarray) -> list[float]:
    """Weighs the causes by Laplace likelihood, then scales them together until nine in ten misses are covered."""

    def spread(scales: np.ndarray) -> np.ndarray:
        return np.linalg.norm(causes * scales, axis=1) + 1e-6

    def surprise(scales: np.ndarray) -> float:
        return float(np.mean(np.log(spread(scales)) + misses / spread(scales)))

    scales = minimize(surprise, [1.0, 0.3, 1.0], bounds=list(zip(_LEAST_SCALES, _MOST_SCALES, strict=True))).x
    level = min(_COVERAGE * (1 + 1 / len(misses)), 1)
    return list((scales * np.quantile(misses / spread(scales), level, method="higher")).tolist())
