"""Times code that runs in this process, where no device's worker can."""

import statistics
import time
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from hwprof.budget import Budget
from hwprof.data.fast_state import is_calm
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.weights import random_weights
from hwprof.nas.tasks.stereo.matching.runtimes import Runtime
from hwprof.profiler.timing.probe import probe_graph

# Warm calls go on for this long, unless there are enough before.
_WARM_S = 2.0
_MOST_WARM_CALLS = 40
# The probe's first calls after other work find the cache cold.
_PROBE_CALLS = 5
_ENOUGH_CALM_CALLS = 5

_Result = TypeVar("_Result")


class Timed(NamedTuple, Generic[_Result]):
    """One call's time, and what it returned."""

    ms: float
    result: _Result


def timed(call: Callable[[], _Result]) -> Timed[_Result]:
    """Makes one call."""
    start = time.perf_counter()
    result = call()
    return Timed(1000 * (time.perf_counter() - start), result)


def median_warm_call(call: Callable[[], _Result], seconds: float = _WARM_S) -> Timed[_Result]:
    """Repeats a call that has been made before, and returns the median of those that are nearly as fast as the fastest.

    The others were disturbed.
    """
    clock = Budget(seconds)
    calls = [timed(call)]
    while clock.left > 0 and len(calls) < _MOST_WARM_CALLS:
        calls.append(timed(call))
    calls.sort(key=lambda one: one.ms)
    calm = [one for one in calls if is_calm(one.ms, calls[0].ms)]
    return calm[len(calm) // 2]


class HostProbe:
    """The probe of a CPU's profile, on the thread that is being timed. `level_ms` is its time in the fast state."""

    def __init__(self, runtime: Runtime, level_ms: float) -> None:
        graph = probe_graph()
        self.level_ms = level_ms
        self._call = runtime.load(to_onnx(graph, random_weights(graph)).SerializeToString())
        self._inputs = [np.random.default_rng(0).standard_normal(graph.inputs[0].shape, np.float32)]

    def read_ms(self) -> float:
        """Returns the probe's time now."""
        return min(timed(lambda: self._call(self._inputs)).ms for _ in range(_PROBE_CALLS))

    def fast_state_ms(self, call: Callable[[], object], clock: Budget) -> float | None:
        """Returns the median of warm calls between two calm readings, or None if `clock` ran out before any."""
        call()
        calm_ms = []
        was_calm = is_calm(self.read_ms(), self.level_ms)
        while True:
            call_ms = timed(call).ms
            is_still_calm = is_calm(self.read_ms(), self.level_ms)
            if was_calm and is_still_calm:
                calm_ms.append(call_ms)
            was_calm = is_still_calm
            if len(calm_ms) >= _ENOUGH_CALM_CALLS or clock.left <= 0:
                return statistics.median(calm_ms) if calm_ms else None
