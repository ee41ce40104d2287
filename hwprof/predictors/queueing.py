"""A host that queues kernels while the device runs earlier ones, as PyTorch does on a GPU."""

import numpy as np


def with_waits(kernels_ms: np.ndarray, launches_ms: np.ndarray) -> np.ndarray:
    """Each kernel's time, and the time that the device idles before it.

    A kernel starts once it is queued and the one before has ended, so a launch costs nothing while there is a backlog.
    """
    idle_so_far = np.maximum.accumulate(np.cumsum(launches_ms) - np.cumsum(kernels_ms) + kernels_ms)
    return np.asarray(kernels_ms + np.diff(idle_so_far, prepend=0))
