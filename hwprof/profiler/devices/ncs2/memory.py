"""Whether a compiled graph fits the stick."""

from collections.abc import Mapping
from typing import Any

from hwprof.workers.myriad_output import STICK_BYTES


def memory_problem(compiled: Mapping[str, Any]) -> str | None:
    """Returns why a graph is too large for the stick, or None. `compiled` is the worker's reply to compiling it."""
    bytes_by_use = compiled.get("memory", {})
    total_bytes = sum(bytes_by_use.values())
    if total_bytes <= STICK_BYTES:
        return None
    parts = ", ".join(f"{size / 1e6:.0f} MB of {use}" for use, size in bytes_by_use.items())
    return (
        f"It needs {total_bytes / 1e6:.0f} MB of memory ({parts}), and the stick has about "
        f"{STICK_BYTES / 1e6:.0f} MB. Use a smaller input, or fewer channels."
    )
