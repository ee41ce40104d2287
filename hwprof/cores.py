"""Counts the cores that this process may use, and limits the threads of libraries to them."""

import os

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM", "TF_NUM_INTRAOP_THREADS")


def usable_cores() -> int:
    """Returns the number of cores within the affinity mask, a container's quota and SLURM's allocation."""
    from joblib import cpu_count

    return min(cpu_count(), _environment_count("SLURM_CPUS_PER_TASK") or cpu_count())


def limit_threads(count: int) -> None:
    """Sets the thread limit in the environment. Only libraries that load later obey it."""
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(count)))


def keep_to_usable_cores() -> None:
    """Limits threads to the usable cores, if those are fewer than the machine has and no limit is set yet."""
    if not thread_limit() and usable_cores() < (os.cpu_count() or 1):
        limit_threads(usable_cores())


def thread_limit() -> int:
    """Returns the thread limit, or 0 if there is none. To ONNX Runtime, 0 means no limit too."""
    return _environment_count(_THREAD_VARIABLES[0])


def working_threads() -> int:
    """Returns the threads that one piece of work may use: the thread limit, or else one for each usable core."""
    return thread_limit() or usable_cores()


def _environment_count(variable: str) -> int:
    """Returns the whole number in an environment variable, or 0 if it holds none."""
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else 0
