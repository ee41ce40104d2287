"""Calibrates the 90% interval on held-out networks."""

from collections.abc import Sequence

import numpy as np

from hwprof.predictors.comparison import HeldOut
from hwprof.predictors.dataset import Dataset
from hwprof.predictors.features import columns
from hwprof.predictors.uncertainty import CALL_ERROR, WATCHED, Uncertainty

_COVERAGE = 0.9
_NORMAL_90 = 1.645
_LEAST_OWN_VARIANCE = 0.4


def calibrate(data: Dataset, held_out: HeldOut, visits_ms: Sequence[Sequence[float]], drift: float) -> Uncertainty:
    """Split conformal prediction, on errors divided by what each network's mix of kernels leads one to expect."""
    samples, errors, largest = data.samples, {}, {}
    kernel_errors = np.zeros(len(samples))
    for kind in np.unique(data.kinds).tolist():
        mask = data.kinds == kind
        measured, predicted = samples.latency_ms[mask], held_out.kernels_ms[mask]
        misses, weight = np.abs(np.log(measured / predicted)).clip(max=1), samples.share[mask]
        kernel_errors[mask] = errors[kind] = float(np.average(misses, weights=weight))
        sizes = samples.rows[mask][:, columns(list(WATCHED))].max(axis=0)
        largest[kind] = dict(zip(WATCHED, sizes.tolist(), strict=True))
    call_ms = held_out.graphs_ms - data.sum_by_graph(held_out.kernels_ms)
    mix = (data.sum_by_graph(held_out.kernels_ms * kernel_errors) + CALL_ERROR * call_ms) / held_out.graphs_ms
    misses = np.abs(np.log(data.call_ms / held_out.graphs_ms))[data.is_network]
    level = min(_COVERAGE * (1 + 1 / len(misses)), 1)
    scale = np.quantile(misses / np.maximum(mix[data.is_network], 1e-3), level, method="higher")
    # The interval is for the true median, so the scatter of a network's few visits is taken out of the misses.
    noise = [abs(np.log(np.median(v[::2]) / np.median(v[1::2]))) / 2 for v in visits_ms if len(v) > 1]
    own_variance = max(1 - (np.mean(noise or [0]) / max(misses.mean(), 1e-6)) ** 2, _LEAST_OWN_VARIANCE)
    return Uncertainty(errors, largest, float(scale * own_variance**0.5), _NORMAL_90 * drift)
