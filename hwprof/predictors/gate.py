"""Limits that a prediction passes or fails."""

import re
from dataclasses import dataclass

from hwprof.errors import InputError
from hwprof.predictors.prediction import Prediction


def parse_percentage(text: str) -> float:
    """A fraction. The sign is required, since a bare 0.05 could mean 5% or 0.05%."""
    if not (match := re.fullmatch(r"(-?\d{1,9}(?:\.\d+)?)\s*%", text.strip())):
        raise InputError(f"{text!r} is not a percentage. Write it like 5% or 2.5%.")
    return float(match[1]) / 100


@dataclass(frozen=True)
class Gate:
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
        problems = []
        what, value = self._compared(prediction)
        if self.max_latency_ms is not None and value > self.max_latency_ms:
            problems.append(f"{what}, {value:.4g} ms, is over the limit of {self.max_latency_ms:g} ms")
        unknown = {"it": prediction.unknown_operators}
        if self.baseline and self.max_slowdown is not None:
            unknown["the baseline"] = self.baseline.unknown_operators
            if (slowdown := self.slowdown(prediction) or 0) > self.max_slowdown:
                problems.append(
                    f"it is {slowdown:+.1%} against the baseline, over the limit of {self.max_slowdown:+.1%}"
                )
        for whose, operators in unknown.items():
            if operators and self.has_limit and not self.allow_unknown:
                cure = "run `hwprof collect --like` on that file, or pass --allow-unknown"
                problems.append(f"{whose} has operators that the table lacks ({', '.join(operators)}): {cure}")
        return problems

    def _compared(self, prediction: Prediction) -> tuple[str, float]:
        """The time that is held against the limit, with its name."""
        if not self.safe:
            return "its latency", prediction.latency_ms
        if prediction.disturbed_ms is not None and prediction.disturbed_ms > prediction.high_ms:
            state = "under sustained load" if prediction.sustained_ms else "while the device is disturbed"
            return f"its time {state}", prediction.disturbed_ms
        return "the top of its interval", prediction.high_ms
