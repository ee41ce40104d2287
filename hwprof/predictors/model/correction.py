"""Kernel latencies that were learnt from those of whole networks, from scratch or on top of earlier predictions.

`fit/networks/model.py` fits them.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hwprof.predictors.features import COLUMNS
from hwprof.predictors.model.kernel_model import LEAST_MS

# The name that stands for a kernel's kind in a list of features, though it is no column.
KIND = "kind"
# The term whose amount is the kernel's latency before this correction.
PREVIOUS = "previous"

# Features are rounded to this fine a grid before they are hashed.
_STEPS_PER_UNIT = 256
# The hash is like 64-bit FNV-1a, with a shift that mixes the high bits back in.
_HASH_PRIME = np.uint64(0x100000001B3)
_HASH_SHIFT = np.uint64(29)


def group_keys(features: Sequence[str], kinds: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Returns a hash for each kernel, which is equal for kernels that agree in `features`.

    Predictor files store these keys, so the hash must never change.
    """
    keys = np.zeros(len(rows), np.uint64)
    for name in features:
        if name == KIND:
            distinct_kinds, kind_index = np.unique(kinds, return_inverse=True)
            values = np.array([zlib.crc32(kind.encode()) for kind in distinct_kinds.tolist()], np.int64)[kind_index]
        else:
            values = np.rint(rows[:, COLUMNS.index(name)] * _STEPS_PER_UNIT).astype(np.int64)
        keys = (keys ^ (keys >> _HASH_SHIFT) ^ values.view(np.uint64)) * _HASH_PRIME
    return keys


def amounts_of(terms: Sequence[str], rows: np.ndarray, previous_ms: np.ndarray) -> np.ndarray:
    """Returns each kernel's amount of each term, in shape (kernels, terms)."""
    return np.column_stack([previous_ms if term == PREVIOUS else rows[:, COLUMNS.index(term)] for term in terms])


@dataclass(frozen=True)
class GroupFactors:
    """One level of a hierarchical model: a factor for each group of kernels that agree in `features`.

    Attributes:
        features: What the kernels are grouped by.
        keys: The sorted `group_keys` of the groups that were fitted.
        values: The logarithm of each group's factor.
    """

    features: list[str]
    keys: np.ndarray
    values: np.ndarray

    def __call__(self, kinds: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Returns the logarithm of each kernel's factor, which is 0 in a group that was never seen."""
        keys = group_keys(self.features, kinds, rows)
        indices = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[indices] == keys, self.values[indices], 0.0)


@dataclass(frozen=True)
class Correction:
    """A kernel's latency as a sum of terms at its kind's rates, times a factor from each level.

    Attributes:
        terms: The columns that are summed, among which may be `PREVIOUS`.
        rates: For each kind that was fitted, the milliseconds for each unit of each term.
        usual: The rates for any other kind.
        levels: The factors, for several ways of grouping the kernels.
    """

    terms: list[str]
    rates: dict[str, list[float]]
    usual: list[float]
    levels: list[GroupFactors]

    def __call__(self, kinds: np.ndarray, rows: np.ndarray, previous_ms: np.ndarray) -> np.ndarray:
        """Returns each kernel's corrected latency in milliseconds."""
        rates = np.array([self.rates.get(kind, self.usual) for kind in kinds.tolist()]).reshape(-1, len(self.terms))
        base_ms = (amounts_of(self.terms, rows, previous_ms) * rates).sum(axis=1)
        log_factors = sum(level(kinds, rows) for level in self.levels)
        return np.maximum(base_ms * np.exp(log_factors), LEAST_MS)
