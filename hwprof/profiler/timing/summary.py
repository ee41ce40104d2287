"""What the visits of one model say about its latency."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np

from hwprof.data.fast_state import LEAST_WANDER, NORMAL_90, slow_state_of
from hwprof.data.results import Results, data_frame, format_shapes
from hwprof.graph.ops import Shape
from hwprof.profiler.timing.timer import Timer
from hwprof.profiler.timing.visits import LoadedModel, Visit, device_time_of, latency_of
from hwprof.units import duration, milliseconds

# A measurement wants this many calm visits.
ENOUGH_VISITS = 5
# Of fewer calls, the 95th percentile would rest on the slowest one.
_FEWEST_CALLS_FOR_P95 = 40
# The standard deviation of the logarithm of the visits' times, where there are too few to estimate it.
_ASSUMED_LOG_DEVIATION = 0.05
# A visit takes about this long with its warm-up and its reading of the probe, besides its longest calls.
_SHORTEST_VISIT_S = 0.06


@dataclass(frozen=True)
class MeasuredKernel:
    """The time of some nodes that ran together, by the runtime's own counters.

    Attributes:
        nodes: Their names in the model's file.
        op: Their operators, such as "Conv+Relu".
        module: The source model's module that the main one is in, if the file tells.
        latency_ms: Their measured time.
        predicted_ms: Their predicted time, if the device has a predictor.
    """

    nodes: list[str]
    op: str
    module: str
    latency_ms: float
    predicted_ms: float | None


@dataclass(frozen=True, repr=False)
class Measurement:
    """The measured latency of one model.

    Attributes:
        model: The file, as it was named.
        device: The name of the device's profile.
        shape: The shape of each input.
        latency_ms: The time of one warm call while nothing else disturbs the device: the median of `samples_ms`.
        low_ms: The lower end of the latency's 90% interval.
        high_ms: The upper end of that interval.
        p95_ms: The 95th percentile of the single calls in the calm visits. None if those are fewer than 40.
        samples_ms: The median call of each calm visit.
        warnings: What the user should know about this measurement.
        source: Always "measured".
        saw_fast_state: Whether there was a calm visit. If not, the fastest visits stand in for the calm ones, and the
            latency is too high.
        more_time_s: With too few calm visits, about the budget that would give enough.
        disturbed_ms: If the device also ran slower for long spells, the time of a call in that state.
        disturbed_share: The part of the time that the device spent in that state.
        sustained_ms: The same as `disturbed_ms`, if the load itself brings that state on, as throttling does.
        device_ms: The part of the latency that was spent on the device, if it tells.
        transfer_ms: The rest of the latency, if there is a `device_ms`.
        conditions: The device's state in the last visit, such as its temperature, if it tells.
        load_ms: How long the running runtime took to read and compile the model, measured once.
        first_call_ms: The time of the first call after that.
        memory_bytes: The most memory that loading it and two calls added, if the device tells.
        kernels: With `layers`, its kernels, costliest first.
        predicted_ms: With `layers`, its predicted latency, if the device has a predictor.
        passed: With a limit, whether it meets that.
        problems: With a limit, why it does not.
    """

    model: str
    device: str
    shape: dict[str, Shape]
    latency_ms: float
    low_ms: float
    high_ms: float
    p95_ms: float | None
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
    load_ms: float = 0.0
    first_call_ms: float = 0.0
    memory_bytes: int | None = None
    kernels: list[MeasuredKernel] | None = None
    predicted_ms: float | None = None
    passed: bool | None = None
    problems: list[str] | None = None

    def row(self) -> dict[str, Any]:
        """Returns its cells in a table of several measurements."""
        numbers = ("latency_ms", "low_ms", "high_ms", "p95_ms", "disturbed_ms", "load_ms", "first_call_ms")
        others = ("memory_bytes", "source", "saw_fast_state", "predicted_ms", "passed")
        return {name: getattr(self, name) for name in (*numbers, *others)} | {
            "verdict": None if self.passed is None else "pass" if self.passed else "fail",
            "shape": format_shapes(self.shape),
            "problems": "; ".join(self.problems or ()),
            "warnings": " ".join(self.warnings),
        }

    def to_pandas(self) -> Any:
        """Returns a DataFrame with a row for each kernel. It is empty unless they were measured with `layers`."""
        return data_frame([one.name for one in fields(MeasuredKernel)], map(asdict, self.kernels or ()))

    def headline(self) -> str:
        """Returns the line that gives its latency and its interval."""
        state = "measured" if self.saw_fast_state else "measured while disturbed"
        percentile = "" if self.p95_ms is None else f"; 95th percentile of calls: {milliseconds(self.p95_ms)} ms"
        return (
            f"{self.model}: {milliseconds(self.latency_ms)} ms on {self.device}, {state} "
            f"(90% interval: {milliseconds(self.low_ms)} to {milliseconds(self.high_ms)} ms{percentile})"
        )

    def __repr__(self) -> str:
        return f"<Measurement {self.headline()}>"

    def _repr_html_(self) -> str:
        return Results([self]).table().html()


def summarise(
    model: LoadedModel, timer: Timer, *, path: str, device: str, shape: dict[str, Shape], warnings: Sequence[str]
) -> Measurement:
    """Returns the measurement of the file at `path`, whose visits `timer` has made."""
    visits = timer.best_visits(model)
    calm_count = len(timer.calm_visits(model))
    latency_ms = latency_of(visits)
    device_ms = device_time_of(visits)
    interval_factor = _interval_factor(visits)
    low_ms = latency_ms / interval_factor
    if not calm_count:
        # Networks are slowed no more than the probe is.
        assert timer.level_ms
        probe_slowdown = max(visit.probe_ms or 0 for visit in visits) / timer.level_ms
        low_ms /= probe_slowdown

    warnings = list(warnings)
    more_time_s = None
    if calm_count < ENOUGH_VISITS:
        more_time_s = _time_needed_s(model, timer, calm_count)
        warnings.append(_too_few_visits_warning(calm_count, low_ms, more_time_s))

    disturbed_ms = None
    disturbed = timer.disturbed_visits(model)
    if timer.disturbed_share and disturbed:
        disturbed_ms = max(slow_state_of([visit.median_ms for visit in disturbed]), latency_ms)
    calls_ms = [call_ms for visit in visits for call_ms in visit.calls_ms]
    p95_ms = max(float(np.percentile(calls_ms, 95)), latency_ms) if len(calls_ms) >= _FEWEST_CALLS_FOR_P95 else None
    return Measurement(
        model=path,
        device=device,
        shape=shape,
        latency_ms=latency_ms,
        low_ms=low_ms,
        high_ms=latency_ms * interval_factor,
        p95_ms=p95_ms,
        samples_ms=[visit.median_ms for visit in visits],
        warnings=warnings,
        saw_fast_state=calm_count > 0,
        more_time_s=more_time_s,
        disturbed_ms=disturbed_ms,
        disturbed_share=timer.disturbed_share if disturbed_ms else 0.0,
        sustained_ms=disturbed_ms if timer.throttles else None,
        device_ms=device_ms,
        transfer_ms=None if device_ms is None else latency_ms - device_ms,
        conditions=model.visits[-1].conditions,
        load_ms=model.load_ms,
        first_call_ms=model.first_call_ms,
        memory_bytes=model.memory_bytes,
    )


def _interval_factor(visits: Sequence[Visit]) -> float:
    """Returns the factor from the latency to either end of its interval."""
    log_deviation = _ASSUMED_LOG_DEVIATION
    if len(visits) >= ENOUGH_VISITS:
        log_deviation = float(np.std(np.log([visit.median_ms for visit in visits]), ddof=1))
    standard_error = log_deviation / math.sqrt(len(visits))
    return math.exp(NORMAL_90 * math.hypot(LEAST_WANDER, standard_error))


def _time_needed_s(model: LoadedModel, timer: Timer, calm_count: int) -> int:
    """Returns the budget with which another run would probably get enough calm visits."""
    needed_s = timer.time_needed_s(ENOUGH_VISITS * (_SHORTEST_VISIT_S + model.call_ms / 1000))
    spent_s = timer.history[-1].taken_at - timer.history[0].taken_at if timer.history else 0
    # A new run starts from no visits, and a slow spell may well last as long again.
    growth = ENOUGH_VISITS / calm_count if calm_count else 2
    return max(needed_s, math.ceil(spent_s * growth))


def _too_few_visits_warning(calm_count: int, low_ms: float, more_time_s: int) -> str:
    advice = f"Measure again with a --budget of about {duration(more_time_s)}"
    if calm_count:
        return f"There was time for only {calm_count} of {ENOUGH_VISITS} visits in the device's fast state. {advice}."
    return (
        "It never saw the fast state, so this is the time of a disturbed device. The latency may be as low as "
        f"{milliseconds(low_ms)} ms. {advice}, best with other programs stopped."
    )
