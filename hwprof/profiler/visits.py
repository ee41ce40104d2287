"""The timings of a loaded model."""

import statistics
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Visit:
    """A burst of warm calls, and the mean time of each of the runtime's kernels in them.

    Some devices also tell their own part of each call, the host's time for queueing each kernel, and their state.
    """

    calls_ms: list[float]
    kernels_ms: list[float]
    at: float
    device_ms: list[float] = field(default_factory=list)
    launches_ms: list[float] = field(default_factory=list)
    conditions: dict[str, Any] = field(default_factory=dict)

    @property
    def median_ms(self) -> float:
        return statistics.median(self.calls_ms)


@dataclass
class LoadedModel:
    key: int
    first_call_ms: float
    kernels: list[dict[str, Any]]
    visits: list[Visit] = field(default_factory=list)

    @property
    def latency_ms(self) -> float:
        """The median over visits: with visits spread out, a slow phase of the machine moves it least."""
        return statistics.median(visit.median_ms for visit in self.visits) if self.visits else self.first_call_ms

    @property
    def device_ms(self) -> float | None:
        medians = [statistics.median(visit.device_ms) for visit in self.visits if visit.device_ms]
        return min(statistics.median(medians), self.latency_ms) if medians else None
