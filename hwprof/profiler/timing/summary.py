"""What the visits of one model say about its latency."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hwprof.data.fast_state import LEAST_WANDER, NORMAL_90, slow_state_of
from hwprof.graph.ops import Shape
from hwprof.profiler.timing.timer import Timer
from hwprof.profiler.timing.visits import LoadedModel, Visit, device_time_of, latency_of
from hwprof.units import duration, milliseconds

ENOUGH_VISITS = 5
# The deviation of the logarithm that is assumed among too few visits to show their own.
_WIDEST_SCATTER = 0.05
# A visit takes about this long with its warm-up and its reading of the probe, besides its longest calls.
_SHORTEST_VISIT_S = 0.06


@dataclass(frozen=True)
class Measurement:
    """`latency_ms` is the time while nothing else disturbs the device, and `low_ms` to `high_ms` its 90% interval.

    `samples_ms` has the median of each calm visit; `latency_ms` is their median, and `p95_ms` is over their calls.
    Without `saw_fast_state` there was no calm visit: these are then the fastest visits, and the latency is too high.
    With too few calm visits, `more_time_s` is about the budget that would give enough.

    If the device also ran slower for long spells, `disturbed_ms` is the time in that state, and `disturbed_share` its
    part of the time. If the load itself brings that state on, as throttling does, `sustained_ms` has that time too.

    Where the device tells, `device_ms` and `transfer_ms` split the latency, and `conditions` is its last state.
    """

    model: str
    device: str
    shape: dict[str, Shape]
    latency_ms: float
    low_ms: float
    high_ms: float
    p95_ms: float
    samples_ms: list[float]
    warnings: list[str]
    source: str = "measured"
    saw_fast_state: bool = True
    more_time_s: float | None = None
    disturbed_ms: float | None = None
    disturbed_share: float = 0.0
    sustained_ms: float | None = None
    device_ms: float | None = None
    transfer_ms: float | None = None
    conditions: dict[str, Any] = field(default_factory=dict)


def summarise(
    model: LoadedModel, timer: Timer, path: str, device: str, shape: dict[str, Shape], warnings: Sequence[str]
) -> Measurement:
    """The measurement of the file at `path`, whose visits `timer` has made."""
    visits, calm = timer.best_visits(model), len(timer.calm_visits(model))
    latency_ms, device_ms, spread = latency_of(visits), device_time_of(visits), _spread(visits)
    low_ms = latency_ms / spread
    if not calm:
        # Networks are slowed no more than the probe is.
        assert timer.level_ms
        low_ms /= max(visit.probe_ms or 0 for visit in visits) / timer.level_ms
    more_time_s, warnings = None, list(warnings)
    if calm < ENOUGH_VISITS:
        more_time_s = _time_needed_s(model, timer, calm)
        warnings.append(_too_few_visits(calm, low_ms, more_time_s))
    disturbed_ms = None
    if timer.disturbed_share and (disturbed := timer.disturbed_visits(model)):
        disturbed_ms = max(slow_state_of([visit.median_ms for visit in disturbed]), latency_ms)
    p95_ms = float(np.percentile([call for visit in visits for call in visit.calls_ms], 95))
    return Measurement(
        model=path,
        device=device,
        shape=shape,
        latency_ms=latency_ms,
        low_ms=low_ms,
        high_ms=latency_ms * spread,
        p95_ms=max(p95_ms, latency_ms),
        samples_ms=[visit.median_ms for visit in visits],
        warnings=warnings,
        saw_fast_state=calm > 0,
        more_time_s=more_time_s,
        disturbed_ms=disturbed_ms,
        disturbed_share=timer.disturbed_share if disturbed_ms else 0.0,
        sustained_ms=disturbed_ms if timer.throttles else None,
        device_ms=device_ms,
        transfer_ms=None if device_ms is None else latency_ms - device_ms,
        conditions=model.visits[-1].conditions,
    )


def _spread(visits: Sequence[Visit]) -> float:
    """The factor from the latency to either end of its interval."""
    scatter = _WIDEST_SCATTER
    if len(visits) >= ENOUGH_VISITS:
        scatter = float(np.std(np.log([visit.median_ms for visit in visits]), ddof=1))
    return math.exp(NORMAL_90 * math.hypot(LEAST_WANDER, scatter / math.sqrt(len(visits))))


def _time_needed_s(model: LoadedModel, timer: Timer, calm: int) -> int:
    needed_s = timer.time_needed_s(ENOUGH_VISITS * (_SHORTEST_VISIT_S + model.call_ms / 1000))
    # A new run starts from no visits, and a slow spell may well last as long again.
    spent_s = timer.history[-1].taken_at - timer.history[0].taken_at if timer.history else 0
    return max(needed_s, math.ceil(spent_s * (ENOUGH_VISITS / calm if calm else 2)))


def _too_few_visits(calm: int, low_ms: float, more_time_s: int) -> str:
    cure = f"Measure again with a --budget of about {duration(more_time_s)}"
    if calm:
        return f"There was time for only {calm} of {ENOUGH_VISITS} visits in the device's fast state. {cure}."
    return (
        "It never saw the fast state, so this is the time of a disturbed device. The latency may be as low as "
        f"{milliseconds(low_ms)} ms. {cure}, best with other programs stopped."
    )
