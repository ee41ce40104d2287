"""Limits that a prediction passes or fails. It passes only if a limit holds with its doubtful parts at their worst."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hwprof.errors import InputError
from hwprof.graph.ops import Shape
from hwprof.predictors.changes import find_changes
from hwprof.predictors.prediction import Doubt, Prediction
from hwprof.units import megabytes

_MOST_OPERATORS_NAMED = 4
_CURE = "cover them as its warning says, or pass --allow-unknown to go by the prediction"
# Keeps a baseline that could take no time at all from dividing by zero.
_LEAST_BASELINE_MS = 1e-9
_MEMORY_UNITS = {"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30}


def parse_percentage(text: str) -> float:
    """Returns the fraction that text like "5%" means. The % is required, since a bare 0.05 could mean 5% or 0.05%."""
    match = re.fullmatch(r"(-?\d{1,9}(?:\.\d+)?)\s*%", text.strip())
    if not match:
        raise InputError(f"{text!r} is not a percentage. Write it like 5% or 2.5%.")
    return float(match[1]) / 100


def parse_memory(text: str) -> int:
    """Returns the bytes that text like "64MB" means. The unit is required."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?)\s*([a-z]+)", text.strip().lower())
    if not match or match[2] not in _MEMORY_UNITS:
        raise InputError(f"{text!r} is not a size of memory. Write it like 64MB, 1.5GB or 512KiB.")
    return round(float(match[1]) * _MEMORY_UNITS[match[2]])


def require_latency_limit(max_latency_ms: float | None) -> None:
    """Raises `InputError` unless --max-latency is absent or a positive number."""
    # `not > 0` also refuses NaN.
    if max_latency_ms is not None and (isinstance(max_latency_ms, str) or not max_latency_ms > 0):
        raise InputError("--max-latency must be a positive number of milliseconds.")


@dataclass(frozen=True)
class Gate:
    """The limits on latency, slowdown and memory that a prediction must meet. Any may be absent.

    Attributes:
        max_latency_ms: The limit on latency.
        safe: Whether that limit applies to the larger of `high_ms` and `disturbed_ms`, in place of `latency_ms`.
        baseline: The prediction with which others are compared.
        max_slowdown: The fraction by which a prediction may be slower than the baseline.
        allow_unknown: Whether the doubtful parts of a prediction count as they are predicted, and not at their worst.
        max_memory_bytes: The limit on memory. It allows for what a runtime adds, unless `allow_unknown`.
    """

    max_latency_ms: float | None = None
    safe: bool = False
    baseline: Prediction | None = None
    max_slowdown: float | None = None
    allow_unknown: bool = False
    max_memory_bytes: int | None = None

    def __post_init__(self) -> None:
        require_latency_limit(self.max_latency_ms)
        memory = self.max_memory_bytes
        if memory is not None and (isinstance(memory, str) or not memory > 0):
            raise InputError("--max-memory must be a positive size, like 64MB. A Gate takes it as a number of bytes.")
        if self.max_slowdown is not None and self.baseline is None:
            raise InputError("`max_slowdown` needs a prediction to compare with. Give it as `baseline`.")
        if isinstance(self.max_slowdown, str) or math.isnan(self.max_slowdown or 0):
            raise InputError("`max_slowdown` must be a fraction, like 0.05.")
        if self.safe and self.max_latency_ms is None:
            raise InputError("--safe has no limit to keep. Give one with --max-latency.")

    @property
    def has_limit(self) -> bool:
        return any(limit is not None for limit in (self.max_latency_ms, self.max_slowdown, self.max_memory_bytes))

    def check(self, prediction: Prediction) -> Prediction:
        """Returns the prediction with whether it `passed`, and with its `changes` from any baseline.

        Raises:
            InputError: If it cannot be compared with the baseline, such as at another batch.
        """
        if baseline := self.baseline:
            _require_comparable(prediction, baseline)
            is_elsewhere = baseline.device != prediction.device
            prediction = replace(
                prediction,
                baseline=f"{baseline.model} on {baseline.device}" if is_elsewhere else baseline.model,
                baseline_ms=baseline.latency_ms,
                slowdown=prediction.latency_ms / baseline.latency_ms - 1,
                changes=find_changes(prediction, baseline),
                warnings=[*prediction.warnings, *(f"The baseline: {warning}" for warning in baseline.warnings)],
            )
        if not self.has_limit:
            return prediction
        problems = self.problems(prediction)
        is_over = replace(self, allow_unknown=True).problems(prediction)
        verdict = "fail" if is_over else "unsure" if problems else "pass"
        return replace(prediction, passed=not problems, verdict=verdict, problems=problems)

    def problems(self, prediction: Prediction) -> list[str]:
        """Returns the reasons why the prediction does not pass, which are none if it does."""
        checks = (self._latency_problem, self._slowdown_problem, self._memory_problem)
        return [problem for check in checks if (problem := check(prediction))]

    def _memory_problem(self, prediction: Prediction) -> str | None:
        if self.max_memory_bytes is None:
            return None
        limit = f"the limit of {megabytes(self.max_memory_bytes)}"
        size = megabytes(prediction.memory_bytes)
        if prediction.memory_bytes > self.max_memory_bytes:
            return f"its weights and live activations, {size}, are over {limit}"
        if self.allow_unknown:
            return None
        # The sizes that follow an operator without a bound may be a guess.
        if unbounded := [doubt for doubt in prediction.doubts if doubt.op and doubt.factor is None]:
            return f"hwprof cannot tell whether it meets {limit}, since it has {_describe(unbounded)}; {_CURE}"
        if prediction.high_memory_bytes <= self.max_memory_bytes:
            return None
        return (
            f"hwprof cannot tell whether it meets {limit}: a runtime may need "
            f"{megabytes(prediction.high_memory_bytes)} for its {size} of weights and live activations; "
            "see `hwprof measure`, or pass --allow-unknown"
        )

    def _latency_problem(self, prediction: Prediction) -> str | None:
        if self.max_latency_ms is None:
            return None
        description, compared_ms = self.compared_time(prediction)
        limit = f"the limit of {self.max_latency_ms:g} ms"
        if compared_ms > self.max_latency_ms:
            return f"{description}, {compared_ms:.4g} ms, is over {limit}"
        worst_ms = compared_ms * (1 + _most_added_ms(prediction.doubts) / prediction.latency_ms)
        if self.allow_unknown or worst_ms <= self.max_latency_ms:
            return None
        worst = f"up to {worst_ms:.4g} ms" if math.isfinite(worst_ms) else "any time"
        return (
            f"hwprof cannot tell whether it meets {limit}: it could take {worst}, "
            f"since it has {_describe(prediction.doubts)}; {_CURE}"
        )

    def _slowdown_problem(self, prediction: Prediction) -> str | None:
        if self.baseline is None or self.max_slowdown is None:
            return None
        limit = f"the limit of {self.max_slowdown:+.1%}"
        slowdown = prediction.latency_ms / self.baseline.latency_ms - 1
        if slowdown > self.max_slowdown:
            return f"it is {slowdown:+.1%} against the baseline, over {limit}"
        if self.allow_unknown or _worst_slowdown(prediction, self.baseline) <= self.max_slowdown:
            return None
        doubts_by_side = {"it": prediction.doubts, "the baseline": self.baseline.doubts}
        reasons = " and ".join(f"{side} has {_describe(doubts)}" for side, doubts in doubts_by_side.items() if doubts)
        return f"hwprof cannot tell whether it meets {limit}, since {reasons}; {_CURE}"

    def compared_time(self, prediction: Prediction) -> tuple[str, float]:
        """Returns a description of the time that is held against the limit, and that time."""
        if not self.safe:
            return "its latency", prediction.latency_ms
        if prediction.disturbed_ms is not None and prediction.disturbed_ms > prediction.high_ms:
            state = "under sustained load" if prediction.sustained_ms else "while the device is disturbed"
            return f"its time {state}", prediction.disturbed_ms
        return "the top of its interval", prediction.high_ms


def _require_comparable(prediction: Prediction, baseline: Prediction) -> None:
    """Refuses a comparison that would mislead: of different batches, or of a float model taken as int8 with int8."""
    shape = _main_input_shape(prediction)
    baseline_shape = _main_input_shape(baseline)
    if _batches_differ(shape, baseline_shape):
        raise InputError(
            f"It runs a batch of {shape[0]} and the baseline one of {baseline_shape[0]}, so they do not compare. "
            "Set a dynamic batch with --shape, or export both at one batch."
        )
    if prediction.device == baseline.device and prediction.priced_as_int8 != baseline.priced_as_int8:
        if prediction.priced_as_int8:
            side = "It"
            cure = "Name a float profile with --device, and this one with --baseline-device."
        else:
            side = "The baseline"
            cure = "Name a float profile for it with --baseline-device."
        raise InputError(f"{side} is a float model, which an int8 profile would predict as if quantised. {cure}")


def _main_input_shape(prediction: Prediction) -> Shape:
    """Returns the shape of the input that has the most axes."""
    return max(prediction.shape.values(), key=len, default=())


def _batches_differ(shape: Shape, other: Shape) -> bool:
    rank = min(len(shape), len(other))
    if rank <= 1 or shape[0] == other[0]:
        return False
    # With fewer than four axes, a first one that is not 1 in either model may be a length or a height.
    return rank > 3 or 1 in (shape[0], other[0])


def _most_added_ms(doubts: Sequence[Doubt]) -> float:
    """Returns how much longer than predicted these parts could take. A part without a `factor` has no bound."""
    return sum(doubt.latency_ms * ((doubt.factor or math.inf) - (0 if doubt.left_out else 1)) for doubt in doubts)


def _most_saved_ms(doubts: Sequence[Doubt]) -> float:
    """Returns how much less time than predicted these parts could take."""
    return sum(doubt.latency_ms * (1 - 1 / (doubt.factor or math.inf)) for doubt in doubts if not doubt.left_out)


def _worst_slowdown(prediction: Prediction, baseline: Prediction) -> float:
    """Returns the slowdown of the model at its slowest against the baseline at its fastest.

    A doubtful part that both have is taken to be equally off in both.
    """
    only_in_model, shared = _split_shared(prediction.doubts, baseline.doubts)
    only_in_baseline, _ = _split_shared(baseline.doubts, prediction.doubts)
    slowest_ms = prediction.latency_ms + _most_added_ms(only_in_model)
    fastest_ms = baseline.latency_ms - _most_saved_ms(only_in_baseline)
    if math.isinf(slowest_ms):
        return math.inf
    # The shared part changes only the denominator. Its longest time is the worst case if the model is the faster one,
    # and its shortest otherwise, so both are tried.
    shifts_ms = (_most_added_ms(shared), -_most_saved_ms(shared))
    return max((slowest_ms - fastest_ms) / max(fastest_ms + shift_ms, _LEAST_BASELINE_MS) for shift_ms in shifts_ms)


def _split_shared(doubts: Sequence[Doubt], others: Sequence[Doubt]) -> tuple[list[Doubt], list[Doubt]]:
    """Returns those of `doubts` that `others` lacks, and those that it has too. Each of `others` matches once."""
    unmatched = Counter(doubt.part for doubt in others)
    unshared = []
    shared = []
    for doubt in doubts:
        if unmatched[doubt.part] > 0:
            unmatched[doubt.part] -= 1
            shared.append(doubt)
        else:
            unshared.append(doubt)
    return unshared, shared


def _describe(doubts: Sequence[Doubt]) -> str:
    """Returns a phrase such as "operators that the table lacks (LSTM)", with what could add the most time first."""
    operators_by_reason: dict[str, list[str]] = {}
    for doubt in sorted(doubts, key=lambda doubt: -_most_added_ms([doubt])):
        operators_by_reason.setdefault(doubt.reason, []).append(doubt.op)
    phrases = []
    for reason, operators in operators_by_reason.items():
        named = ", ".join(list(dict.fromkeys(operators))[:_MOST_OPERATORS_NAMED])
        phrases.append(f"{reason} ({named})" if named else reason)
    return " and ".join(phrases)
