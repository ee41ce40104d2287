"""Counts how much a piece of work adds to this process's memory at its peak. Only Linux can."""

import ctypes
import gc
import re
from pathlib import Path
from typing import Callable, Optional

# Writing this to /proc/self/clear_refs lowers the recorded peak to the present size.
RESET_PEAK = "5"


def start_counting() -> Optional[Callable[[], int]]:
    """Returns a function that gives the most that the resident bytes have grown since now."""
    try:
        gc.collect()
        # Freed memory that the allocator keeps would be used again without being counted.
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text(RESET_PEAK)
        before = peak_bytes()
    except (AttributeError, OSError, TypeError, ValueError):
        return None
    return lambda: peak_bytes() - before


def peak_bytes() -> int:
    """Returns the most resident bytes that this process has had."""
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)
