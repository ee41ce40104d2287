"""The wall-clock time that a command may take, and the callback through which it reports progress."""

import math
import re
import time
from collections.abc import Callable

from hwprof.errors import InputError

DEFAULT_BUDGET = "5m"
_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600}
_LONGEST_S = 365 * 24 * 3600

# Takes the fraction done and a line of status.
Progress = Callable[[float, str], None]


def no_progress(fraction: float, status: str) -> None:
    """Ignores progress. It is the default when hwprof is called from Python."""


def parse_duration(duration: str | float) -> float:
    """Returns the seconds in a number, or in text such as `300`, `90s`, `5m` or `2h`."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([smh]?)", str(duration).strip().lower())
    seconds = float(match[1]) * _SECONDS_PER_UNIT[match[2]] if match else 0
    if not 0 < seconds <= _LONGEST_S:
        raise InputError(f"{duration!r} is not a time of up to a year. Write it like 300, 90s, 5m or 2h.")
    return seconds


def seconds_allowed(budget: str | float | None, count: int | None) -> float:
    """Returns the seconds that work may take. Work that is limited by a `count` of steps has no default budget."""
    if budget is not None:
        return parse_duration(budget)
    return parse_duration(DEFAULT_BUDGET) if count is None else math.inf


class Budget:
    """A countdown that starts when it is made. `spent` and `left` are in seconds."""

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
        """The part that is spent, from 0 to 1."""
        return min(self.spent / self.seconds, 1.0) if self.seconds > 0 else 1.0
