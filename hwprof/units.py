"""Formats times, counts and sizes for people to read."""

import math

_COUNT_SUFFIXES = {"T": 1e12, "G": 1e9, "M": 1e6, "k": 1e3}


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


def short_count(value: float) -> str:
    """Returns a count in four figures, like 91.15M."""
    for suffix, unit in _COUNT_SUFFIXES.items():
        if value >= unit:
            return f"{value / unit:.4g}{suffix}"
    return f"{value:.4g}"


def megabytes(size_bytes: float) -> str:
    """Formats bytes in millions, to three figures or more."""
    return f"{milliseconds(size_bytes / 1e6)} MB"
