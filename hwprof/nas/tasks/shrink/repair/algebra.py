"""The repair's linear algebra, on threads of its own.

NumPy and SciPy each bring a BLAS whose threads spin between calls. With thousands of small products between runs of
ONNX Runtime, that makes the repair many times slower on a busy machine.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
from scipy import linalg
from threadpoolctl import threadpool_limits

from hwprof.cores import working_threads

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keeps each product on the thread that asks for it. It also serves as a decorator."""
    with threadpool_limits(1, user_api="blas"):
        yield


def in_parallel(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """Returns the function's result for each item, with a thread on each core."""
    with ThreadPoolExecutor(working_threads()) as pool:
        return list(pool.map(function, items))


def column_products(rows: np.ndarray) -> np.ndarray:
    """Returns `rows.T @ rows`."""
    return sum(
        in_parallel(lambda part: part.T @ part, np.array_split(rows, working_threads())), np.zeros((), rows.dtype)
    )


def solve(matrix: np.ndarray, right_sides: np.ndarray) -> np.ndarray:
    """Solves a positive definite system."""
    return linalg.cho_solve(linalg.cho_factor(matrix, check_finite=False), right_sides, check_finite=False)
