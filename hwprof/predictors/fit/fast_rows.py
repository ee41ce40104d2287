"""Picks the rows of a profile that were timed in its fast state, and sums up what the others say of its slow one."""

import math
from dataclasses import dataclass, field

import numpy as np

from hwprof.data.fast_state import (
    LEAST_WANDER,
    NORMAL_90,
    THROTTLES,
    Disturbance,
    disturbed_share,
    fast_visits,
    in_visits,
    is_calm,
    level_of,
    probes_of,
    slow_state_of,
)
from hwprof.data.records import ProbeReading, Record
from hwprof.data.table import Table

# With fewer networks in the fast state, the others are fitted as well.
_FEWEST_CALM_NETWORKS = 12
_FEWEST_SLOWDOWNS = 5


@dataclass(frozen=True)
class FastRows:
    """`left_out` has the keys of the graphs that were never timed in the fast state.

    `log_error` is the half-width that the device's state adds to every 90% interval, as a logarithm.
    `readings` has a row for each `ProbeReading`.
    """

    level_ms: float | None = None
    readings: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))
    left_out: frozenset[int] = frozenset()
    disturbance: Disturbance | None = None
    log_error: float = 0.0
    warnings: tuple[str, ...] = ()

    def undisturbed(self, record: Record) -> Record:
        """The record with the times of its fast visits. One that hwprof did not time itself stays as it is."""
        if not _has_visits(record):
            return record
        assert record.call
        calm = [is_calm(probe_ms, self.level_ms) for probe_ms in probes_of(record, self.readings)]
        return in_visits(record, fast_visits(record.call.samples_ms, calm))


def find_fast_rows(table: Table, profile: str, keys: list[int]) -> FastRows:
    """Judges the visits of the timed graphs at `keys` by the fast level of all the profile's runs together."""
    history = table.probe_readings(profile)
    if (level_ms := level_of(history)) is None:
        return FastRows()
    readings, throttles, calm_networks = np.array(history), False, 0
    # For each graph without a calm visit: how much slower the probe was beside its calmest.
    missed: dict[int, float] = {}
    slowdowns: list[float] = []
    for key, record in zip(keys, table.records_at(keys), strict=True):
        if not (record.call and _has_visits(record)):
            continue
        throttles = throttles or any(state.get(THROTTLES) for state in record.conditions)
        probes_ms, visits_ms = probes_of(record, readings), np.array(record.call.samples_ms)
        calm = [is_calm(probe_ms, level_ms) for probe_ms in probes_ms]
        if not any(calm):
            missed[key] = min(filter(None, probes_ms)) / level_ms
        elif not record.lone:
            calm_networks += 1
            latency_ms = np.median(visits_ms[fast_visits(visits_ms.tolist(), calm)])
            slowdowns += (visits_ms[~np.array(calm)] / latency_ms).tolist()
    disturbance = _disturbance(history, level_ms, slowdowns, throttles)
    log_error = NORMAL_90 * _wander(history, level_ms)
    if calm_networks >= _FEWEST_CALM_NETWORKS or not missed:
        return FastRows(level_ms, readings, frozenset(missed), disturbance, log_error)
    log_error += float(np.log(list(missed.values())).sum()) / len(keys)
    warning = (
        f"Only {calm_networks} networks were timed while the device was undisturbed, so slower timings were fitted "
        f"too, and the intervals are {math.exp(log_error) - 1:.0%} wider on each side. Run `hwprof collect` again."
    )
    return FastRows(level_ms, readings, frozenset(), disturbance, log_error, (warning,))


def _has_visits(record: Record) -> bool:
    timings = [record.call, *(kernel.timing for kernel in record.kernels)]
    return record.call is not None and all(len(t.samples_ms) == len(record.visited_at) for t in timings if t)


def _disturbance(
    history: list[ProbeReading], level_ms: float, slowdowns: list[float], throttles: bool
) -> Disturbance | None:
    """`slowdowns` are those of networks' disturbed visits. Where there are too few, the probe's own stand in."""
    if not (share := disturbed_share(history, level_ms)):
        return None
    if len(slowdowns) < _FEWEST_SLOWDOWNS:
        slowdowns = [latency_ms / level_ms for _, latency_ms in history if not is_calm(latency_ms, level_ms)]
    return Disturbance(max(slow_state_of(slowdowns), 1), share, throttles)


def _wander(history: list[ProbeReading], level_ms: float) -> float:
    """How far the fast state moves from one minute to another: a deviation of the logarithm."""
    taken_at, latency_ms = np.array([reading for reading in history if is_calm(reading.latency_ms, level_ms)]).T
    minutes = taken_at // 60
    medians = [np.median(latency_ms[minutes == minute]) for minute in np.unique(minutes)]
    return max(float(np.std(np.log(medians))), LEAST_WANDER)
