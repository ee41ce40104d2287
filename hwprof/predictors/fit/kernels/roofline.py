"""Fits the physical base: a non-negative rate for each amount of work."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from hwprof.predictors.features import COLUMNS, TERMS, columns
from hwprof.predictors.model.kernel_model import physical_ms

_PRIOR_STRENGTH = 2.0


@dataclass(frozen=True)
class Samples:
    """`share` is each kernel's part of its network's time, which is how much an error in it matters."""

    rows: np.ndarray
    latency_ms: np.ndarray
    share: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> "Samples":
        return Samples(self.rows[chosen], self.latency_ms[chosen], self.share[chosen])

    def __len__(self) -> int:
        return len(self.rows)

    def column(self, name: str) -> np.ndarray:
        return self.rows[:, COLUMNS.index(name)]

    @property
    def weight(self) -> np.ndarray:
        weight = np.sqrt(self.share)
        return weight / weight.mean()


def _prior(samples: Samples, terms: Sequence[str]) -> np.ndarray:
    """Made-up rows in which spilling from the cache is free.

    Without them, the noise of a few rows just past a threshold would be multiplied in every larger kernel.
    """
    traffic = samples.column("read_bytes") + samples.column("written_bytes")
    largest = np.argsort(traffic)[-20:]
    bytes_per_ms = np.median(traffic[largest] / samples.latency_ms[largest])
    spills = np.array([term.startswith("bytes_past") for term in terms])
    return np.eye(len(terms))[spills] * bytes_per_ms * _PRIOR_STRENGTH


def fit_rates(samples: Samples, terms: Sequence[str] = TERMS) -> dict[str, float]:
    """Non-negative least squares on relative error, reweighted so that outliers on neither side dominate."""
    amounts, measured = samples.rows[:, columns(terms)], samples.latency_ms
    units = np.maximum(amounts.max(axis=0), 1)
    expected, trust = measured, np.ones(len(measured))
    prior = _prior(samples, terms)
    for _ in range(5):
        scale = np.sqrt(samples.weight * trust / (expected * measured))
        system, target = np.vstack([amounts * scale[:, None], prior]), np.append(measured * scale, np.zeros(len(prior)))
        solution = nnls(system / units, target, maxiter=100 * len(terms))[0] / units
        rates = {term: float(rate) for term, rate in zip(terms, solution, strict=True) if rate > 0}
        expected = physical_ms(rates, samples.rows)
        trust = 1 / np.maximum(np.abs(np.log(measured / expected)) / 0.2, 1)
    return rates
