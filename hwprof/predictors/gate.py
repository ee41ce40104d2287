"""Limits that a prediction passes or fails. It passes only if a limit holds with its doubtful parts at their worst."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from hwprof.errors import InputError
from hwprof.predictors.prediction import Doubt, Prediction

_MOST_NAMED = 4
_CURE = "cover them as its warning says, or pass --allow-unknown to go by the prediction"


def parse_percentage(text: str) -> float:
    """A fraction. The sign is required, since a bare 0.05 could mean 5% or 0.05%."""
    if not (match := re.fullmatch(r"(-?\d{1,9}(?:\.\d+)?)\s*%", text.strip())):
        raise InputError(f"{text!r} is not a percentage. Write it like 5% or 2.5%.")
    return float(match[1]) / 100


@dataclass(frozen=True)
class Gate:
    """With `allow_unknown`, the doubtful parts of a prediction count as they are predicted."""

    max_latency_ms: float | None = None
    safe: bool = False
    baseline: Prediction | None = None
    max_slowdown: float | None = None
    allow_unknown: bool = False

    def __post_init__(self) -> None:
        if self.max_latency_ms is not None and (isinstance(self.max_latency_ms, str) or not self.max_latency_ms > 0):
            raise InputError("--max-latency must be a positive number of milliseconds.")
        if self.safe and self.max_latency_ms is None:
            raise InputError("--safe has no limit to keep. Give one with --max-latency.")

    @property
    def has_limit(self) -> bool:
        return self.max_latency_ms is not None or self.max_slowdown is not None

    def slowdown(self, prediction: Prediction) -> float | None:
        return prediction.latency_ms / self.baseline.latency_ms - 1 if self.baseline else None

    def problems(self, prediction: Prediction) -> list[str]:
        """Why the model does not pass. Empty if it does."""
        return list(filter(None, [self._latency_problem(prediction), self._slowdown_problem(prediction)]))

    def _latency_problem(self, prediction: Prediction) -> str | None:
        if self.max_latency_ms is None:
            return None
        (what, value_ms), limit = self._compared(prediction), f"the limit of {self.max_latency_ms:g} ms"
        if value_ms > self.max_latency_ms:
            return f"{what}, {value_ms:.4g} ms, is over {limit}"
        worst_ms = value_ms * (1 + _most_added_ms(prediction.doubts) / prediction.latency_ms)
        if self.allow_unknown or worst_ms <= self.max_latency_ms:
            return None
        worst = f"up to {worst_ms:.4g} ms" if math.isfinite(worst_ms) else "any time"
        return (
            f"hwprof cannot tell whether it meets {limit}: it could take {worst}, "
            f"since it has {_described(prediction.doubts)}; {_CURE}"
        )

    def _slowdown_problem(self, prediction: Prediction) -> str | None:
        if self.baseline is None or self.max_slowdown is None:
            return None
        limit = f"the limit of {self.max_slowdown:+.1%}"
        if (slowdown := self.slowdown(prediction) or 0) > self.max_slowdown:
            return f"it is {slowdown:+.1%} against the baseline, over {limit}"
        if self.allow_unknown or _worst_slowdown(prediction, self.baseline) <= self.max_slowdown:
            return None
        doubts = {"it": prediction.doubts, "the baseline": self.baseline.doubts}
        reasons = " and ".join(f"{whose} has {_described(parts)}" for whose, parts in doubts.items() if parts)
        return f"hwprof cannot tell whether it meets {limit}, since {reasons}; {_CURE}"

    def _compared(self, prediction: Prediction) -> tuple[str, float]:
        """The time that is held against the limit, with its name."""
        if not self.safe:
            return "its latency", prediction.latency_ms
        if prediction.disturbed_ms is not None and prediction.disturbed_ms > prediction.high_ms:
            state = "under sustained load" if prediction.sustained_ms else "while the device is disturbed"
            return f"its time {state}", prediction.disturbed_ms
        return "the top of its interval", prediction.high_ms


def require_comparable(prediction: Prediction, baseline: Prediction) -> None:
    """Refuses a comparison whose two sides do not stand for what the user would take them for."""
    shape, baseline_shape = (max(side.shape.values(), key=len, default=()) for side in (prediction, baseline))
    rank = min(len(shape), len(baseline_shape))
    # With fewer than four axes, a first one that is not 1 in either model may be a length or a height.
    if rank > 1 and shape[0] != baseline_shape[0] and (rank > 3 or 1 in (shape[0], baseline_shape[0])):
        raise InputError(
            f"It runs a batch of {shape[0]} and the baseline one of {baseline_shape[0]}, so they do not compare. "
            "Set a dynamic batch with --shape, or export both at one batch."
        )
    if prediction.device == baseline.device and prediction.priced_as_int8 != baseline.priced_as_int8:
        cure = "Name a float profile for it with --baseline-device."
        if prediction.priced_as_int8:
            cure = "Name a float profile with --device, and this one with --baseline-device."
        whose = "It" if prediction.priced_as_int8 else "The baseline"
        raise InputError(f"{whose} is a float model, which an int8 profile would price as if quantised. {cure}")


def _most_added_ms(doubts: Sequence[Doubt]) -> float:
    return sum(doubt.latency_ms * ((doubt.factor or math.inf) - 1) for doubt in doubts)


def _worst_slowdown(prediction: Prediction, baseline: Prediction) -> float:
    """The model at its slowest against the baseline at its fastest. A part that both have is equally off in both."""
    own, shared = _apart(prediction.doubts, baseline.doubts)
    baselines_own, _ = _apart(baseline.doubts, prediction.doubts)
    slowest_ms = prediction.latency_ms + _most_added_ms(own)
    fastest_ms = baseline.latency_ms - _most_saved_ms(baselines_own)
    if math.isinf(slowest_ms):
        return math.inf
    # A longer shared part dilutes a gain, and a shorter one magnifies a loss.
    shifts_ms = _most_added_ms(shared), -_most_saved_ms(shared)
    return max((slowest_ms - fastest_ms) / max(fastest_ms + shift_ms, 1e-9) for shift_ms in shifts_ms)


def _most_saved_ms(doubts: Sequence[Doubt]) -> float:
    return sum(doubt.latency_ms * (1 - 1 / (doubt.factor or math.inf)) for doubt in doubts)


def _apart(doubts: Sequence[Doubt], others: Sequence[Doubt]) -> tuple[list[Doubt], list[Doubt]]:
    """Those of `doubts` that `others` lacks, and those that it has too."""
    unmatched, own, shared = Counter(doubt.part for doubt in others), list[Doubt](), list[Doubt]()
    for doubt in doubts:
        unmatched[doubt.part] -= 1
        (shared if unmatched[doubt.part] >= 0 else own).append(doubt)
    return own, shared


def _described(doubts: Sequence[Doubt]) -> str:
    """Such as "operators that the table lacks (LSTM)", with the weightiest first."""
    operators: dict[str, dict[str, None]] = {}
    for doubt in sorted(doubts, key=lambda doubt: -_most_added_ms([doubt])):
        operators.setdefault(doubt.reason, {})[doubt.op] = None
    names = {reason: ", ".join(list(found)[:_MOST_NAMED]) for reason, found in operators.items()}
    return " and ".join(f"{reason} ({listed})" if listed else reason for reason, listed in names.items())
