"""Decides which timings were taken while nothing disturbed the device, for `collect`, `measure` and `fit` alike.

The probe is a small fixed network that runs on the device before and after every visit. Its time in the device's
fastest state is the fast level. A reading of the probe is calm if it is close to that level, and a visit is calm if
the readings on both sides of it are.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from hwprof.data.records import KernelRecord, ProbeReading, Record, Timing

# A time counts as fast up to this multiple of the fast level. The clock of an undisturbed core wanders by less.
CALM_RATIO = 1.10
# The key under which a visit's conditions hold the slower of the readings on its two sides.
PROBE_MS = "probe_ms"
# The key that a visit's conditions have once the device was found to throttle.
THROTTLES = "throttles"
# How far the fast state wanders on any machine with a turbo clock, as a deviation of the logarithm. A short run can
# lie anywhere in the calm band, so this is the deviation of a uniform distribution over that band.
LEAST_WANDER = math.log(CALM_RATIO) / math.sqrt(12)
# Nine in ten values of a normal distribution lie within this many deviations.
NORMAL_90 = 1.645

# The fast level is the time that this share of the readings stay under, so that one lucky reading does not set it.
_FASTEST_SHARE = 0.05
# The fast level never rests on more readings than this, so that hours in a slow state cannot raise it.
_MOST_FASTEST = 40
# A slow state is reported only if it once lasted this long,
_LONG_SPELL_S = 1.0
# and took up this share of the time.
_NOTABLE_SHARE = 0.02
# Readings that lie further apart are of different runs.
_LONGEST_GAP_S = 30.0
# A kernel's time in one visit is an outlier beyond this multiple of its usual time, plus the counters' rounding.
_OUTLIER_RATIO = 1.2
_COUNTER_ROUNDING_MS = 0.005
# Many visits are disturbed only in part, so their median would understate the slow state.
_SLOW_STATE_PERCENTILE = 75


@dataclass(frozen=True)
class Disturbance:
    """A device's slow state, in which calls take `slowdown` times as long, for `share` of the time.

    With `throttles`, the load itself brings that state on.
    """

    slowdown: float
    share: float
    throttles: bool = False


def _fastest_ms(times_ms: Sequence[float]) -> float:
    """Returns the time that the fastest few stay under."""
    rank = min(int(_FASTEST_SHARE * len(times_ms)), _MOST_FASTEST)
    return sorted(times_ms)[rank]


def level_of(readings: Sequence[ProbeReading]) -> float | None:
    """Returns the fast level that these readings show, in milliseconds, or None if there are none."""
    return _fastest_ms([reading.latency_ms for reading in readings]) if readings else None


def lowest_level(*levels_ms: float | None) -> float | None:
    """Returns the fastest of the levels that are known."""
    return min((level_ms for level_ms in levels_ms if level_ms is not None), default=None)


def is_calm(probe_ms: float | None, level_ms: float | None) -> bool:
    """Returns whether a reading shows the fast state. Without a reading or a level, nothing speaks against it."""
    return probe_ms is None or level_ms is None or probe_ms <= CALM_RATIO * level_ms


def fast_visits(visits_ms: Sequence[float], calm: Sequence[bool]) -> list[int]:
    """Returns the indices of the visits that give a graph's latency: its calm ones or, if it has none, its fastest.

    A calm visit that took much longer than the others met a disturbance between its two readings, and is left out.
    """
    visits = [visit for visit, was_calm in enumerate(calm) if was_calm]
    if not visits:
        visits = list(range(len(visits_ms)))
    fastest_ms = _fastest_ms([visits_ms[visit] for visit in visits])
    return [visit for visit in visits if is_calm(visits_ms[visit], fastest_ms)]


def in_visits(record: Record, visits: Sequence[int]) -> Record:
    """Returns the record as if only the visits with these indices had been made.

    Every timing in it must have a sample for each visit.
    """
    call = record.call
    assert call
    visits_ms = np.array(call.samples_ms)[list(visits)]
    latency_ms = statistics.median(visits_ms.tolist())
    # The table has only one device time and launch time for all visits, so those keep their share of the call.
    ratio = latency_ms / call.latency_ms

    def kernel_timing(timing: Timing | None) -> Timing | None:
        if timing is None:
            return None
        samples_ms = np.array(timing.samples_ms)[list(visits)]
        # Each sample is scaled to the median call, unless the device timed it: that clock does not follow the host.
        scaled_ms = samples_ms if call.device_ms else samples_ms * latency_ms / visits_ms
        usual_ms = max(statistics.median_low(scaled_ms.tolist()), 0)
        kept_ms = scaled_ms[scaled_ms <= _OUTLIER_RATIO * usual_ms + _COUNTER_ROUNDING_MS]
        launch_ms = timing.launch_ms * ratio if timing.launch_ms else timing.launch_ms
        return Timing(float(kept_ms.mean()), samples_ms.tolist(), launch_ms=launch_ms)

    device_ms = call.device_ms
    if call.device_only:
        device_ms = latency_ms
    elif device_ms:
        device_ms *= ratio
    return replace(
        record,
        call=Timing(latency_ms, visits_ms.tolist(), device_ms),
        kernels=[KernelRecord(kernel.nodes, kernel_timing(kernel.timing)) for kernel in record.kernels],
    )


def probes_of(record: Record, readings: np.ndarray) -> list[float | None]:
    """Returns the probe's reading for each visit of a record.

    For a visit that has none stored, it is the slower of the nearest readings before and after it.
    `readings` has a row for each of the profile's `ProbeReading`s, in order of time.
    """
    conditions = record.conditions if len(record.conditions) == len(record.visited_at) else []
    probes: list[float | None] = []
    for visit, visited_at in enumerate(record.visited_at):
        if conditions and PROBE_MS in conditions[visit]:
            probes.append(conditions[visit][PROBE_MS])
            continue
        after = int(np.searchsorted(readings[:, 0], visited_at))
        neighbours = readings[max(after - 1, 0) : after + 1].tolist()
        near_ms = [probe_ms for taken_at, probe_ms in neighbours if abs(taken_at - visited_at) <= _LONGEST_GAP_S]
        probes.append(max(near_ms, default=None))
    return probes


def disturbed_share(readings: Sequence[ProbeReading], level_ms: float | None) -> float:
    """Returns the part of the time in which the probe was slow. It is 0 unless that was for long spells."""
    total_s = slow_s = spell_s = longest_spell_s = 0.0
    for reading, following in pairwise(readings):
        seconds = following.taken_at - reading.taken_at
        if seconds > _LONGEST_GAP_S:
            continue
        total_s += seconds
        if is_calm(reading.latency_ms, level_ms):
            spell_s = 0.0
            continue
        slow_s += seconds
        spell_s += seconds
        longest_spell_s = max(longest_spell_s, spell_s)
    if longest_spell_s < _LONG_SPELL_S or slow_s < _NOTABLE_SHARE * total_s:
        return 0.0
    return slow_s / total_s


def slow_state_of(disturbed: Sequence[float]) -> float:
    """Returns the value that stands for the slow state: the upper quartile of those of disturbed visits."""
    return float(np.percentile(disturbed, _SLOW_STATE_PERCENTILE))
