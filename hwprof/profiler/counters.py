"""Turns a runtime's own kernel counters into timings of our graph's nodes."""

from collections.abc import Sequence

import numpy as np

from hwprof.data.records import KernelRecord, Timing
from hwprof.graph.counter_map import CounterMap
from hwprof.profiler.visits import Visit

_RESOLUTION_MS = 0.001


def kernel_records(counters: CounterMap, visits: Sequence[Visit], latency_ms: float) -> list[KernelRecord]:
    """Scales each visit to the call's median, which takes out the machine's slow phases."""
    raw = np.array([visit.kernels_ms for visit in visits])
    launches = np.array([visit.launches_ms for visit in visits])
    # The host's phases do not reach a device that has a clock of its own.
    means = np.array([latency_ms if visit.device_ms else np.mean(visit.calls_ms) for visit in visits])
    calls = np.array([len(visit.calls_ms) for visit in visits])
    # A counter that keeps an average loses up to one tick for every call so far.
    rounding = _RESOLUTION_MS * (np.cumsum(calls + 2) / calls)
    records = []
    for names, indices in counters.groups:
        samples = raw[:, indices].sum(axis=1)
        scaled = samples * latency_ms / means
        undisturbed = scaled <= 1.2 * np.median(scaled) + rounding
        typical = float(np.average(scaled[undisturbed], weights=calls[undisturbed]))
        launch_ms = float(np.median(launches[:, indices].sum(axis=1))) if launches.size else None
        timing = Timing(typical, samples.tolist(), launch_ms=launch_ms)
        records.append(KernelRecord(names, timing if typical > 0 else None))
    return records
