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
    """Which of a profile's timings to fit, and what the probe says of the device. The defaults are for no probe.

    Attributes:
        level_ms: The fast level.
        readings: The time and the latency of each `ProbeReading`, in shape (readings, 2).
        left_out: The keys of the graphs that are not fitted, since they were never timed in the fast state.
        disturbance: The slow state, if the device showed one.
        log_error: The half-width that the device's state adds to every 90% interval, as a logarithm.
        warnings: What the user should know if disturbed timings had to be fitted.
    """

    level_ms: float | None = None
    readings: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))
    left_out: frozenset[int] = frozenset()
    disturbance: Disturbance | None = None
    log_error: float = 0.0
    warnings: tuple[str, ...] = ()

    def undisturbed(self, record: Record) -> Record:
        """Returns the record with the times of its fast visits. One that hwprof did not time itself stays as it is."""
        if not _has_visits(record):
            return record
        assert record.call
        calm = [is_calm(probe_ms, self.level_ms) for probe_ms in probes_of(record, self.readings)]
        return in_visits(record, fast_visits(record.call.samples_ms, calm))


@dataclass
class _VisitSurvey:
    """What the visits of a profile's graphs show.

    Attributes:
        calm_networks: How many whole networks have a calm visit.
        never_calm: For the key of each graph that has none, how much slower the probe was beside its calmest visit.
        slowdowns: For each disturbed visit of a calm network, its time over that network's latency.
        throttles: Whether the device was ever found to throttle.
    """

    calm_networks: int = 0
    never_calm: dict[int, float] = field(default_factory=dict)
    slowdowns: list[float] = field(default_factory=list)
    throttles: bool = False


def find_fast_rows(table: Table, profile: str, keys: list[int]) -> FastRows:
    """Checks the visits of the timed graphs at `keys` against the fast level of all the profile's runs together."""
    history = table.probe_readings(profile)
    level_ms = level_of(history)
    if level_ms is None:
        return FastRows()
    readings = np.array(history)
    survey = _survey_visits(table, keys, readings, level_ms)
    log_error = NORMAL_90 * _wander(history, level_ms)
    left_out = frozenset(survey.never_calm)
    warnings = []
    if survey.never_calm and survey.calm_networks < _FEWEST_CALM_NETWORKS:
        left_out = frozenset()
        # The fit may be too slow by the probe's mean slowdown, over all the graphs.
        log_error += float(np.log(list(survey.never_calm.values())).sum()) / len(keys)
        warnings.append(
            f"Only {survey.calm_networks} networks were timed while the device was undisturbed, so slower timings were "
            f"fitted too, and the intervals are {math.exp(log_error) - 1:.0%} wider on each side. "
            "Run `hwprof collect` again."
        )
    return FastRows(
        level_ms=level_ms,
        readings=readings,
        left_out=left_out,
        disturbance=_disturbance(history, level_ms, survey),
        log_error=log_error,
        warnings=tuple(warnings),
    )


def _survey_visits(table: Table, keys: list[int], readings: np.ndarray, level_ms: float) -> _VisitSurvey:
    survey = _VisitSurvey()
    for key, record in zip(keys, table.records_at(keys), strict=True):
        if not (record.call and _has_visits(record)):
            continue
        if any(state.get(THROTTLES) for state in record.conditions):
            survey.throttles = True
        probes_ms = probes_of(record, readings)
        calm = [is_calm(probe_ms, level_ms) for probe_ms in probes_ms]
        if not any(calm):
            survey.never_calm[key] = min(probe_ms for probe_ms in probes_ms if probe_ms) / level_ms
        elif not record.lone:
            survey.calm_networks += 1
            visits_ms = np.array(record.call.samples_ms)
            latency_ms = np.median(visits_ms[fast_visits(visits_ms.tolist(), calm)])
            survey.slowdowns += (visits_ms[~np.array(calm)] / latency_ms).tolist()
    return survey


def _has_visits(record: Record) -> bool:
    """Whether every timing in the record has one sample for each visit, as when hwprof timed it itself."""
    if record.call is None:
        return False
    timings = [record.call, *(kernel.timing for kernel in record.kernels if kernel.timing)]
    return all(len(timing.samples_ms) == len(record.visited_at) for timing in timings)


def _disturbance(history: list[ProbeReading], level_ms: float, survey: _VisitSurvey) -> Disturbance | None:
    """Returns the device's slow state, if it had one. With too few slowdowns of networks, the probe's stand in."""
    share = disturbed_share(history, level_ms)
    if not share:
        return None
    slowdowns = survey.slowdowns
    if len(slowdowns) < _FEWEST_SLOWDOWNS:
        slowdowns = [latency_ms / level_ms for _, latency_ms in history if not is_calm(latency_ms, level_ms)]
    return Disturbance(slowdown=max(slow_state_of(slowdowns), 1), share=share, throttles=survey.throttles)


def _wander(history: list[ProbeReading], level_ms: float) -> float:
    """Returns how far the fast state moves from one minute to another, as a standard deviation of the logarithm."""
    taken_at, latency_ms = np.array([reading for reading in history if is_calm(reading.latency_ms, level_ms)]).T
    minutes = taken_at // 60
    medians_ms = [np.median(latency_ms[minutes == minute]) for minute in np.unique(minutes)]
    return max(float(np.std(np.log(medians_ms))), LEAST_WANDER)
