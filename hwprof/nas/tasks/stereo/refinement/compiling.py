"""Compiles functions with Numba, and runs them on several threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any

import numba

from hwprof.nas.tasks.stereo.refinement.lanes import where_less


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns the function as machine code that lets other threads run. The code is kept on disk where it can be."""
    try:
        return numba.njit(function, nogil=True, cache=True)
    except RuntimeError:  # Numba has no folder that it may write to.
        return numba.njit(function, nogil=True)


# For the parts of compiled functions, which then cost no call.
inlined: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(inline="always")


@inlined
def minimum(first: Any, second: Any) -> Any:
    """Returns the lesser of two vectors in each lane, and `second` where either is NaN."""
    return where_less(first, second, first, second)


@inlined
def maximum(first: Any, second: Any) -> Any:
    """Returns the greater of two vectors in each lane, and `second` where either is NaN."""
    return where_less(second, first, first, second)


def in_bands(threads: int, count: int, kernel: Callable[..., None], *arguments: Any) -> None:
    """Shares `count` rows or columns among threads, each of which calls `kernel(start, stop, *arguments)`.

    Numba's own threads would bring a second OpenMP into a process that may have TensorFlow's or PyTorch's.
    """
    if threads == 1:
        kernel(0, count, *arguments)
        return
    bands = pairwise(count * index // threads for index in range(threads + 1))
    for call in [_pool(threads).submit(kernel, start, stop, *arguments) for start, stop in bands]:
        call.result()


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="hwprof-stereo")
