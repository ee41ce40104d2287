"""Takes the machine's fast and slow phases out of the rows, by the reference networks timed beside them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import median_filter
from scipy.optimize import nnls

from hwprof.data.records import ReferenceVisit
from hwprof.predictors.dataset import Dataset
from hwprof.predictors.kind_model import LEAST_MS, physical_ms
from hwprof.predictors.physical import fit_rates

# A kind with fewer rows takes the sensitivity of all kinds together.
_FEWEST_ROWS = 300


def pace_curves(visits: Sequence[ReferenceVisit]) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each reference: times, and the logarithm of its latency over its median."""
    curves = []
    for name in sorted({visit.name for visit in visits}):
        times, latency = np.array([visit[1:] for visit in visits if visit.name == name]).T
        curves.append((times, median_filter(np.log(latency / np.median(latency)), 3, mode="nearest")))
    return curves


def drift(visits: Sequence[ReferenceVisit]) -> float:
    """How far the machine's speed wanders from one minute to another: a deviation of the logarithm."""
    deviations = []
    for times, pace in pace_curves(visits):
        minutes = (times - times[0]) // 60
        deviations.append(np.std([np.median(pace[minutes == minute]) for minute in np.unique(minutes)]))
    return float(np.median(deviations or [0]))


def paces(visited_at: Sequence[Sequence[float]], visits: Sequence[ReferenceVisit]) -> np.ndarray:
    """How much slower than usual each reference ran during each graph's visits."""
    curves = pace_curves(visits)
    return np.array([[np.median(np.interp(times, *curve)) if times else 0 for curve in curves] for times in visited_at])


def at_typical_pace(data: Dataset, graph_paces: np.ndarray) -> Dataset:
    """Each kind is corrected only as far as its own rows are seen to follow the references."""
    if not graph_paces.any():
        return data
    samples, kernel_paces = data.samples, graph_paces[data.owner]
    masks = [data.kinds == kind for kind in np.unique(data.kinds)]
    residual = np.zeros(len(samples))
    for mask in masks:
        residual[mask] = np.log(samples.latency_ms[mask] / physical_ms(fit_rates(samples[mask]), samples.rows[mask]))

    def sensitivity(mask: np.ndarray) -> np.ndarray:
        weight = samples.share[mask]
        centred = kernel_paces[mask] - np.average(kernel_paces[mask], axis=0, weights=weight)
        root = np.sqrt(weight)
        exponents = nnls(centred * root[:, None], residual[mask].clip(-0.7, 0.7) * root)[0]
        return exponents / max(exponents.sum() / 1.5, 1)

    overall = sensitivity(np.ones(len(samples), bool))
    typical_ms = samples.latency_ms.copy()
    for mask in masks:
        typical_ms[mask] /= np.exp(kernel_paces[mask] @ (sensitivity(mask) if mask.sum() >= _FEWEST_ROWS else overall))
    call_ms = data.call_ms * data.sum_by_graph(typical_ms) / data.sum_by_graph(samples.latency_ms)
    return replace(data, samples=replace(samples, latency_ms=np.maximum(typical_ms, LEAST_MS)), call_ms=call_ms)
