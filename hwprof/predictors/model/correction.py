"""Kernel prices that were learnt from whole networks' latencies, from nothing or on top of earlier prices."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hwprof.predictors.features import columns
from hwprof.predictors.model.kernel_model import LEAST_MS

KIND = "kind"
# The term whose amount is the kernel's earlier price.
PREVIOUS = "previous"
_STEPS_PER_UNIT = 256
_HASH_PRIME = np.uint64(0x100000001B3)


def group_keys(features: Sequence[str], kinds: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A number that is equal for kernels that agree in `features`. Predictor files store it, so it must not change."""
    keys = np.zeros(len(rows), np.uint64)
    for name in features:
        if name == KIND:
            names, which = np.unique(kinds, return_inverse=True)
            values = np.array([zlib.crc32(kind.encode()) for kind in names.tolist()], np.int64)[which]
        else:
            values = np.rint(rows[:, columns([name])[0]] * _STEPS_PER_UNIT).astype(np.int64)
        keys = (keys ^ (keys >> np.uint64(29)) ^ values.view(np.uint64)) * _HASH_PRIME
    return keys


def amounts_of(terms: Sequence[str], rows: np.ndarray, previous_ms: np.ndarray) -> np.ndarray:
    return np.column_stack([previous_ms if term == PREVIOUS else rows[:, columns([term])[0]] for term in terms])


@dataclass(frozen=True)
class Level:
    """The logarithm of a factor for each group of kernels that agree in `features`. `keys` is sorted."""

    features: list[str]
    keys: np.ndarray
    values: np.ndarray

    def __call__(self, kinds: np.ndarray, rows: np.ndarray) -> np.ndarray:
        keys = group_keys(self.features, kinds, rows)
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.values[places], 0.0)


@dataclass(frozen=True)
class Correction:
    """A sum of `terms` at each kind's `rates`, or at the `usual` ones for other kinds, times the `levels`' factors."""

    terms: list[str]
    rates: dict[str, list[float]]
    usual: list[float]
    levels: list[Level]

    def __call__(self, kinds: np.ndarray, rows: np.ndarray, previous_ms: np.ndarray) -> np.ndarray:
        rates = np.array([self.rates.get(kind, self.usual) for kind in kinds.tolist()]).reshape(-1, len(self.terms))
        base = (amounts_of(self.terms, rows, previous_ms) * rates).sum(axis=1)
        return np.maximum(base * np.exp(sum(level(kinds, rows) for level in self.levels)), LEAST_MS)
