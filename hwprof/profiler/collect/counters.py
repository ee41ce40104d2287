"""Turns a model's visits, with the runtime's own kernel counters, into timings of our graph's nodes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hwprof.data.fast_state import in_visits
from hwprof.data.records import KernelRecord, Record, Timing
from hwprof.graph.counter_map import CounterMap
from hwprof.profiler.timing.visits import Visit, device_time_of, latency_of


def timed_record(record: Record, counters: CounterMap, visits: Sequence[Visit], best: Sequence[int]) -> Record:
    """The record with a sample for every visit, and with the latencies of the visits at the places `best`."""
    chosen = [visits[place] for place in best]
    call = Timing(latency_of(chosen), [visit.median_ms for visit in visits], device_time_of(chosen))
    # Counters give means, and a latency is a median. A stall of the host is not in a device's own clock.
    to_median = np.array([1 if visit.device_ms else visit.median_ms / visit.mean_ms for visit in visits])
    counted_ms = np.array([visit.kernels_ms for visit in visits]) * to_median[:, None]
    launches_ms = np.array([visit.launches_ms for visit in chosen])
    sampled = []
    for names, indices in counters.groups:
        launch_ms = float(np.median(launches_ms[:, indices].sum(axis=1))) if launches_ms.size else None
        sampled.append(KernelRecord(names, Timing(0, counted_ms[:, indices].sum(axis=1).tolist(), None, launch_ms)))
    record = replace(record, call=call, kernels=sampled, visited_at=[visit.at for visit in visits])
    kernels = []
    for kernel, in_best in zip(sampled, in_visits(record, best).kernels, strict=True):
        assert kernel.timing and in_best.timing
        timing = replace(kernel.timing, latency_ms=in_best.timing.latency_ms)
        kernels.append(KernelRecord(kernel.nodes, timing if timing.latency_ms > 0 else None))
    return replace(record, kernels=kernels)
