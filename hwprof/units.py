"""Numbers as people read them."""

import math


def milliseconds(value: float) -> str:
    """To three figures, or to the microsecond."""
    return f"{value:.{sum(value < step for step in (100, 10, 1))}f}"


def duration(seconds: float) -> str:
    """A time as `--budget` takes it, rounded up."""
    return f"{math.ceil(seconds)}s" if seconds < 120 else f"{math.ceil(seconds / 60)}m"
