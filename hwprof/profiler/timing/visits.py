"""The timings of a loaded model."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Visit:
    """A burst of warm calls, and the mean time of each of the runtime's kernels in them.

    Some devices also tell their own part of each call, the host's time for queueing each kernel, and their state.
    `probe_ms` is the slower of the probe's readings before and after it.
    """

    calls_ms: list[float]
    kernels_ms: list[float]
    at: float
    device_ms: list[float] = field(default_factory=list)
    launches_ms: list[float] = field(default_factory=list)
    conditions: dict[str, Any] = field(default_factory=dict)
    probe_ms: float | None = None

    @property
    def median_ms(self) -> float:
        return statistics.median(self.calls_ms)

    @property
    def mean_ms(self) -> float:
        return statistics.fmean(self.calls_ms)


@dataclass
class LoadedModel:
    """A model that a worker holds. `call_ms` is its fastest time so far, by which its visits are planned."""

    key: int
    call_ms: float
    kernels: list[dict[str, Any]]
    visits: list[Visit] = field(default_factory=list)


def latency_of(visits: Sequence[Visit]) -> float:
    return statistics.median(visit.median_ms for visit in visits)


def device_time_of(visits: Sequence[Visit]) -> float | None:
    """The part of the latency that was spent on the device, if it tells."""
    medians = [statistics.median(visit.device_ms) for visit in visits if visit.device_ms]
    return min(statistics.median(medians), latency_of(visits)) if medians else None
