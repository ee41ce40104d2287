"""Fitted regressors as plain arrays, evaluated with NumPy alone. Each maps scaled features to a logarithm."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class Curve:
    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.concatenate([self.evaluate(x[i : i + _ROWS_AT_ONCE]) for i in range(0, len(x), _ROWS_AT_ONCE)])

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True)
class Quadratic(Curve):
    offset: np.ndarray
    linear: np.ndarray
    pairs: np.ndarray

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return self.offset + x @ self.linear + ((x @ self.pairs) * x).sum(axis=1)


@dataclass(frozen=True)
class Neighbours(Curve):
    points: np.ndarray
    values: np.ndarray
    count: np.ndarray

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        count = int(self.count)
        nearest = np.argpartition(_squared_distances(x, self.points), count - 1, axis=1)[:, :count]
        return self.values[nearest].mean(axis=1)


@dataclass(frozen=True)
class SupportVectors(Curve):
    points: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    gamma: np.ndarray

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.exp(-self.gamma * _squared_distances(x, self.points)) @ self.weights + self.offset


@dataclass(frozen=True)
class Perceptron(Curve):
    hidden: np.ndarray
    hidden_bias: np.ndarray
    output: np.ndarray
    offset: np.ndarray

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.maximum(x @ self.hidden + self.hidden_bias, 0) @ self.output + self.offset


@dataclass(frozen=True)
class Trees(Curve):
    """A sum of trees. Above its threshold a node leads to `children[node, 1]`; a leaf leads to itself."""

    roots: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    children: np.ndarray
    value: np.ndarray
    depth: np.ndarray
    offset: np.ndarray

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        flat, children = x.astype(np.float32).ravel(), self.children.ravel()
        starts = np.arange(0, x.size, x.shape[1], dtype=np.int32)[:, None]
        nodes = np.broadcast_to(self.roots, (len(x), len(self.roots)))
        for _ in range(min(int(self.depth), 64)):
            above = flat.take(starts + self.feature.take(nodes)) > self.threshold.take(nodes)
            nodes = children.take(2 * nodes + above)
        return self.value.take(nodes).sum(axis=1, dtype=np.float64) + self.offset


@dataclass(frozen=True)
class FullTrees(Curve):
    """A sum of trees of one depth, in a fifth of the space. Node n of a tree leads to 2n + 1, or if above to 2n + 2.

    `split` has a row for each tree, of places in `feature` and `threshold`. `value` has a row of leaves.
    """

    split: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    value: np.ndarray
    offset: np.ndarray

    @cached_property
    def _unpacked(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.feature[self.split].ravel(), self.threshold[self.split].ravel(), self.value.astype("f4").ravel()

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        (feature, threshold, value), (trees, inner) = self._unpacked, self.split.shape
        flat, starts = x.astype(np.float32).ravel(), np.arange(0, x.size, x.shape[1], dtype=np.int32)[:, None]
        tree, nodes = np.arange(trees, dtype=np.int32), np.zeros((len(x), trees), np.int32)
        for _ in range(inner.bit_length()):
            places = nodes + tree * inner
            nodes = 2 * nodes + 1 + (flat.take(starts + feature.take(places)) > threshold.take(places))
        return value.take(nodes + (tree * (inner + 1) - inner)).sum(axis=1, dtype=np.float64) + self.offset


CURVES: dict[str, type[Curve]] = {
    curve.__name__: curve for curve in (Quadratic, Neighbours, SupportVectors, Perceptron, Trees, FullTrees)
}


def _squared_distances(x: np.ndarray, points: np.ndarray) -> np.ndarray:
    return (x * x).sum(axis=1)[:, None] - 2 * x @ points.T + (points * points).sum(axis=1)
