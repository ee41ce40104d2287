"""The latency of one kind of kernel: a physical base times a learned factor, either of which may be absent."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hwprof.predictors.features import columns
from hwprof.predictors.model.curves import Curve

# No kernel is free, even where a runtime's counters show nothing.
LEAST_MS = 2e-4
_LARGEST_LOG = 25.0


def physical_ms(rates: Mapping[str, float], rows: np.ndarray) -> np.ndarray:
    """`rates` gives milliseconds for each unit of a term."""
    return np.maximum(rows[:, columns(list(rates))] @ np.array(list(rates.values())), LEAST_MS)


@dataclass(frozen=True)
class Scaling:
    """Picks feature columns and standardises them. It is fitted once, with the regressor."""

    features: list[str]
    centre: np.ndarray
    scale: np.ndarray

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return (rows[:, columns(self.features)] - self.centre) / self.scale


@dataclass(frozen=True)
class KernelModel:
    rates: dict[str, float] | None = None
    scaling: Scaling | None = None
    curve: Curve | None = None

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        latency = np.ones(len(rows)) if self.rates is None else physical_ms(self.rates, rows)
        if self.curve and self.scaling:
            latency = latency * np.exp(np.minimum(self.curve(self.scaling(rows)), _LARGEST_LOG))
        return np.maximum(latency, LEAST_MS)
