"""Whether a compiled graph fits the stick."""

from collections.abc import Mapping
from typing import Any

from hwprof.workers.myriad_output import STICK_BYTES


def memory_problem(compiled: Mapping[str, Any]) -> str | None:
    """Takes what a worker told of a compiled graph. Only the stick's tells of memory."""
    needs = compiled.get("memory", {})
    if sum(needs.values()) <= STICK_BYTES:
        return None
    parts = ", ".join(f"{size / 1e6:.0f} MB of {use}" for use, size in needs.items())
    return (
        f"It needs {sum(needs.values()) / 1e6:.0f} MB of memory ({parts}), and the stick has about "
        f"{STICK_BYTES / 1e6:.0f} MB. Use a smaller input, or fewer channels."
    )
