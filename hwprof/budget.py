"""A span of wall-clock time that a command keeps to."""

import math
import re
import time
from collections.abc import Callable

from hwprof.errors import InputError

DEFAULT_BUDGET = "5m"
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}
_LONGEST_S = 365 * 24 * 3600

# Takes the fraction done and a line of status.
Progress = Callable[[float, str], None]


def no_progress(fraction: float, status: str) -> None:
    """The default for scripts."""


def parse_duration(duration: str | float) -> float:
    """Seconds, from a number or from text such as `300`, `90s`, `5m` or `2h`."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([smh]?)", str(duration).strip().lower())
    seconds = float(match[1]) * _UNITS[match[2]] if match else 0
    if not 0 < seconds <= _LONGEST_S:
        raise InputError(f"{duration!r} is not a time of up to a year. Write it like 300, 90s, 5m or 2h.")
    return seconds


def seconds_allowed(budget: str | float | None, count: int | None) -> float:
    """Work that is given a count of steps has no default budget."""
    if budget is None:
        return parse_duration(DEFAULT_BUDGET) if count is None else math.inf
    return parse_duration(budget)


class Budget:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._start = time.monotonic()

    @property
    def spent(self) -> float:
        return time.monotonic() - self._start

    @property
    def left(self) -> float:
        return self.seconds - self.spent

    @property
    def fraction(self) -> float:
        return min(self.spent / self.seconds, 1.0) if self.seconds > 0 else 1.0
