"""The cores that this job was really given, and keeping libraries to them."""

import os

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM", "TF_NUM_INTRAOP_THREADS")


def usable_cores() -> int:
    """Within the affinity mask, a container's quota and SLURM's allocation."""
    from joblib import cpu_count

    return min(cpu_count(), _count("SLURM_CPUS_PER_TASK") or cpu_count())


def limit_threads(count: int) -> None:
    """Only libraries that load later heed it."""
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(count)))


def keep_to_usable_cores() -> None:
    if not thread_limit() and usable_cores() < (os.cpu_count() or 1):
        limit_threads(usable_cores())


def thread_limit() -> int:
    """Zero if there is none, which is also what ONNX Runtime takes for that."""
    return _count(_THREAD_VARIABLES[0])


def _count(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else 0
