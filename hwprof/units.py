"""Formats times for people to read."""

import math


def milliseconds(value: float) -> str:
    """Formats milliseconds to three significant figures, but no finer than a microsecond and no coarser than 1 ms."""
    if value < 1:
        return f"{value:.3f}"
    if value < 10:
        return f"{value:.2f}"
    if value < 100:
        return f"{value:.1f}"
    return f"{value:.0f}"


def duration(seconds: float) -> str:
    """Formats a time as `--budget` takes it, rounded up: in seconds, or from two minutes on in minutes."""
    return f"{math.ceil(seconds)}s" if seconds < 120 else f"{math.ceil(seconds / 60)}m"
