"""Devices such as GPUs, on which the host queues a kernel while the earlier ones still run."""

from dataclasses import dataclass

import numpy as np

from hwprof.predictors.model.kernel_model import KernelModel, predict_rows


@dataclass(frozen=True)
class LaunchModel:
    """The host's time for queueing a kernel.

    Attributes:
        models: That time for each kind of kernel that has rows.
        usual_ms: That time for any other kind.
    """

    models: dict[str, KernelModel]
    usual_ms: float

    def __call__(self, kinds: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Returns the milliseconds that queueing each kernel takes."""
        return predict_rows(self.models, {"launch": self.usual_ms}, kinds, rows)


def with_waits(kernels_ms: np.ndarray, launches_ms: np.ndarray) -> np.ndarray:
    """Returns each kernel's time plus the time that the device idles before it, for one graph's kernels in order.

    A kernel starts once it is queued and the one before has ended, so a launch costs nothing while there is a backlog.
    """
    # By the time a kernel is queued, the device has idled for whatever the earlier kernels' work has not filled.
    idle_so_far_ms = np.maximum.accumulate(np.cumsum(launches_ms) - np.cumsum(kernels_ms) + kernels_ms)
    return np.asarray(kernels_ms + np.diff(idle_so_far_ms, prepend=0))
