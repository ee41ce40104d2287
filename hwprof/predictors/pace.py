"""Takes the machine's fast and slow phases out of the rows, by the reference networks timed beside them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import median_filter
from scipy.optimize import nnls

from hwprof.data.records import ReferenceVisit
from hwprof.predictors.dataset import MANY_NETWORKS, Dataset
from hwprof.predictors.kind_model import LEAST_MS, physical_ms
from hwprof.predictors.physical import fit_rates

# A kind with fewer rows takes the sensitivity of all kinds together.
_FEWEST_ROWS = 300
# How far a network's kernels stray together from their rates on a steady machine: a deviation of the logarithm.
_OWN_SPREAD = 0.04
_UNSTEADY_RATIO = 1.25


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


def unsteadiness_warnings(visits: Sequence[ReferenceVisit]) -> list[str]:
    """A machine that spends long both fast and slow has no one latency, and its median may lie at either speed."""
    gaps = [np.subtract(*np.percentile(pace, [75, 25])) for _, pace in pace_curves(visits)]
    if (ratio := np.exp(np.median(gaps or [0]))) < _UNSTEADY_RATIO:
        return []
    return [
        f"The machine was unsteady: in the slowest quarter of the collection, the same networks took over {ratio:.1f} "
        "times as long as in the fastest. All predictions may be off by one such factor. Collect on a quiet machine."
    ]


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
    residual = _residuals(data)

    def sensitivity(mask: np.ndarray) -> np.ndarray:
        weight = samples.share[mask]
        centred = kernel_paces[mask] - np.average(kernel_paces[mask], axis=0, weights=weight)
        root = np.sqrt(weight)
        exponents = nnls(centred * root[:, None], residual[mask] * root)[0]
        return exponents / max(exponents.sum() / 1.5, 1)

    overall = sensitivity(np.ones(len(samples), bool))
    typical_ms = samples.latency_ms.copy()
    for mask in masks:
        typical_ms[mask] /= np.exp(kernel_paces[mask] @ (sensitivity(mask) if mask.sum() >= _FEWEST_ROWS else overall))
    call_ms = data.call_ms * data.sum_by_graph(typical_ms) / data.sum_by_graph(samples.latency_ms)
    return replace(data, samples=replace(samples, latency_ms=np.maximum(typical_ms, LEAST_MS)), call_ms=call_ms)


def evened(data: Dataset, visits: Sequence[ReferenceVisit]) -> Dataset:
    """Takes out what all of a network's kernels share: phases too short for the references to catch.

    It reads each network's own times, so the result may be fitted to, but no error may be taken from it.
    """
    if not visits or data.is_network.sum() < MANY_NETWORKS:
        return data
    unsteadiness = np.median([np.var(pace) for _, pace in pace_curves(visits)])
    weight = np.sqrt(data.samples.share)
    shared = data.sum_by_graph(weight * _residuals(data)) / data.sum_by_graph(weight)
    shared = (shared - np.median(shared[data.is_network])) * unsteadiness / (unsteadiness + _OWN_SPREAD**2)
    latency_ms = data.samples.latency_ms / np.exp(shared * data.is_network)[data.owner]
    return replace(data, evened=replace(data.samples, latency_ms=np.maximum(latency_ms, LEAST_MS)))


def _residuals(data: Dataset) -> np.ndarray:
    """The logarithm of each kernel's time over what its kind's rates give, cut off at a factor of two."""
    residual = np.zeros(len(data.samples))
    for kind in np.unique(data.kinds):
        samples = data.samples[mask := data.kinds == kind]
        residual[mask] = np.log(samples.latency_ms / physical_ms(fit_rates(samples), samples.rows))
    return residual.clip(-0.7, 0.7)
