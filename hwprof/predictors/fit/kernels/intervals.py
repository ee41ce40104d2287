"""Calibrates the 90% interval on held-out networks."""

import numpy as np
from scipy.optimize import minimize

from hwprof.predictors.features import columns
from hwprof.predictors.fit.kernels.cross_validation import HeldOut
from hwprof.predictors.fit.kernels.dataset import Dataset
from hwprof.predictors.model.uncertainty import WATCHED, Uncertainty, combined_error

_COVERAGE = 0.9
_MOST_GRAPHS = 20_000
_FEW_MISSES = 10
_LEAST_SCALES = np.array([0.4, 0.05, 0.0])
_MOST_SCALES = np.array([20.0, 2.0, 1.5])


def calibrate(data: Dataset, held_out: HeldOut) -> Uncertainty:
    """Conformal prediction, on errors divided by what each network leads one to expect."""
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
    graphs = np.random.default_rng(0).permutation(np.flatnonzero(data.scored))[:_MOST_GRAPHS]
    starts = np.searchsorted(data.owner, np.arange(len(data.call_ms) + 1))
    combined = [combined_error(parts[starts[graph] : starts[graph + 1]]) for graph in graphs]
    call_share = (1 - data.sum_by_graph(held_out.kernels_ms) / held_out.graphs_ms)[graphs]
    visits_ms = [data.visits_ms[graph] for graph in graphs]
    scatter = [np.std(np.log(visits)) / len(visits) ** 0.5 if visits else 0 for visits in visits_ms]
    misses = np.abs(np.log(data.call_ms / held_out.graphs_ms))[graphs]
    # The interval is for the true median, so the part due to a network's few visits is left out of it.
    kernel_scale, call_scale, _ = _scales(np.column_stack([combined, call_share, scatter]), misses)
    return Uncertainty(errors, largest, kernel_scale, call_scale, 0.0, not data.split_by_shape)


def conformal_scale(misses: np.ndarray) -> float:
    """The bound that nine in ten new misses keep. A handful cannot show it, so their largest is widened."""
    count = len(misses)
    rank = min(int(np.ceil(_COVERAGE * (count + 1))), count)
    return float(np.sort(misses)[rank - 1] * max(_FEW_MISSES / count, 1) ** 0.5)


def _scales(causes: np.ndarray, misses: np.ndarray) -> list[float]:
    """Weighs the causes by Laplace likelihood, then scales them together until nine in ten misses are covered."""

    def spread(scales: np.ndarray) -> np.ndarray:
        return np.linalg.norm(causes * scales, axis=1) + 1e-6

    def surprise(scales: np.ndarray) -> float:
        return float(np.mean(np.log(spread(scales)) + misses / spread(scales)))

    scales = minimize(surprise, [1.0, 0.3, 1.0], bounds=list(zip(_LEAST_SCALES, _MOST_SCALES, strict=True))).x
    return list((scales * conformal_scale(misses / spread(scales))).tolist())
