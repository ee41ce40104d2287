"""The latency of one kind of kernel: a physical base times a learned factor, either of which may be absent."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hwprof.predictors.features import columns
from hwprof.predictors.model.curves import Curve

# No kernel is free, even where a runtime's counters show nothing.
LEAST_MS = 2e-4
# Far outside its rows a curve may give any logarithm, whose exponential must not overflow.
_MOST_LOG_FACTOR = 25.0


def physical_ms(rates: Mapping[str, float], rows: np.ndarray) -> np.ndarray:
    """Returns each kernel's physical base: the sum of its amounts of work, at `rates` milliseconds for each unit."""
    return np.maximum(rows[:, columns(list(rates))] @ np.array(list(rates.values())), LEAST_MS)


@dataclass(frozen=True)
class Scaling:
    """Picks feature columns and standardises them. It is fitted once, with the regressor.

    Attributes:
        features: The names of the columns.
        centre: The mean of each.
        scale: The standard deviation of each, or a least value in its place.
    """

    features: list[str]
    centre: np.ndarray
    scale: np.ndarray

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Returns the input for a curve, of shape (kernels, len(features))."""
        return (rows[:, columns(self.features)] - self.centre) / self.scale


@dataclass(frozen=True)
class KernelModel:
    """The fitted latency of one kind of kernel.

    Attributes:
        rates: The rates of the physical base. Without them, the base is 1 ms.
        scaling: What prepares the curve's input.
        curve: The logarithm of the factor on the base. Without it, the factor is 1.
    """

    rates: dict[str, float] | None = None
    scaling: Scaling | None = None
    curve: Curve | None = None

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Returns each kernel's latency in milliseconds."""
        latency_ms = np.ones(len(rows)) if self.rates is None else physical_ms(self.rates, rows)
        if self.curve and self.scaling:
            latency_ms = latency_ms * np.exp(np.minimum(self.curve(self.scaling(rows)), _MOST_LOG_FACTOR))
        return np.maximum(latency_ms, LEAST_MS)


def predict_rows(
    models: Mapping[str, KernelModel], roofline: Mapping[str, float], kinds: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Returns each kernel's milliseconds, from its kind's model or, without one, from the rates in `roofline`."""
    latency_ms = physical_ms(roofline, rows)
    for kind in models.keys() & set(kinds.tolist()):
        of_kind = kinds == kind
        latency_ms[of_kind] = models[kind](rows[of_kind])
    return latency_ms
