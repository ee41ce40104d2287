"""The timings of a loaded model."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Visit:
    """A burst of warm calls to one model. Only some devices tell `device_ms`, `launches_ms` and `conditions`.

    Attributes:
        calls_ms: The time of each call.
        kernels_ms: The mean time of each of the runtime's kernels in those calls.
        at: The Unix time at which it ended.
        device_ms: The part of each call that was spent on the device.
        launches_ms: The host's time for queueing each kernel.
        conditions: The device's state, such as its temperature.
        probe_ms: The slower of the probe's readings before and after it.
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
    """A model that a worker holds.

    Attributes:
        key: The number by which the worker knows it.
        call_ms: Its fastest time so far, by which its visits are planned.
        kernels: The kernels that the runtime launches for it. Empty if it was loaded without counters.
        visits: Its visits so far, which `Timer.visit` adds.
        load_ms: How long the runtime took to read and compile it.
        first_call_ms: The time of its first call.
        memory_bytes: The most memory that loading and calling it added, if that was asked for and the device tells.
    """

    key: int
    call_ms: float
    kernels: list[dict[str, Any]]
    visits: list[Visit] = field(default_factory=list)
    load_ms: float = 0.0
    first_call_ms: float = 0.0
    memory_bytes: int | None = None


def latency_of(visits: Sequence[Visit]) -> float:
    """Returns the median of the visits' median calls."""
    return statistics.median(visit.median_ms for visit in visits)


def device_time_of(visits: Sequence[Visit]) -> float | None:
    """Returns the part of the latency that was spent on the device, if it tells."""
    medians = [statistics.median(visit.device_ms) for visit in visits if visit.device_ms]
    return min(statistics.median(medians), latency_of(visits)) if medians else None
