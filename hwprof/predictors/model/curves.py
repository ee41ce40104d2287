"""Fitted regressors as plain arrays, evaluated with NumPy alone.

Each maps scaled features `x`, of shape (kernels, features), to a logarithm for each kernel. A single number is held as
an array too. The names of the classes and of their fields are stored in predictor files.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

# Bounds the memory for intermediate arrays, which have an entry for each row and each tree or stored point.
_ROWS_AT_ONCE = 512
# No fitted tree is this deep, but a damaged file could say so.
_MOST_TREE_DEPTH = 64


@dataclass(frozen=True)
class Curve:
    """A fitted regressor. Subclasses hold its arrays, and implement `evaluate`."""

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Returns a logarithm for each row of `x`, however many there are."""
        batches = (x[start : start + _ROWS_AT_ONCE] for start in range(0, len(x), _ROWS_AT_ONCE))
        return np.concatenate([self.evaluate(batch) for batch in batches])

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        """Returns a logarithm for each row of one batch."""
        raise NotImplementedError


@dataclass(frozen=True)
class Quadratic(Curve):
    """A polynomial of degree one or two.

    Attributes:
        offset: The constant.
        linear: The coefficient of each feature.
        pairs: The coefficient of each product of two features, in shape (features, features).
    """

    offset: np.ndarray
    linear: np.ndarray
    pairs: np.ndarray

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return self.offset + x @ self.linear + ((x @ self.pairs) * x).sum(axis=1)


@dataclass(frozen=True)
class Neighbours(Curve):
    """A k-nearest-neighbours regression: the mean value of the fitted rows that lie nearest.

    Attributes:
        points: The fitted rows, in shape (points, features).
        values: The logarithm at each.
        count: How many neighbours are averaged.
    """

    points: np.ndarray
    values: np.ndarray
    count: np.ndarray

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        count = int(self.count)
        nearest = np.argpartition(_squared_distances(x, self.points), count - 1, axis=1)[:, :count]
        return self.values[nearest].mean(axis=1)


@dataclass(frozen=True)
class SupportVectors(Curve):
    """A support vector regression with radial basis functions.

    Attributes:
        points: The support vectors, in shape (points, features).
        weights: The dual coefficient of each.
        offset: The constant.
        gamma: How quickly a point's influence falls with the squared distance.
    """

    points: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    gamma: np.ndarray

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.exp(-self.gamma * _squared_distances(x, self.points)) @ self.weights + self.offset


@dataclass(frozen=True)
class Perceptron(Curve):
    """A neural network with one hidden layer of ReLU units.

    Attributes:
        hidden: That layer's weights, in shape (features, units).
        hidden_bias: The bias of each unit.
        output: The weight of each unit in the result.
        offset: The constant.
    """

    hidden: np.ndarray
    hidden_bias: np.ndarray
    output: np.ndarray
    offset: np.ndarray

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.maximum(x @ self.hidden + self.hidden_bias, 0) @ self.output + self.offset


@dataclass(frozen=True)
class Trees(Curve):
    """A sum of decision trees of any shape, whose nodes are numbered through all the trees.

    Attributes:
        roots: The first node of each tree.
        feature: For each node, the feature that it tests.
        threshold: For each node, the value with which it compares that.
        children: In shape (nodes, 2), the next node at or below the threshold, and above it. A leaf leads to itself.
        value: For each node, what it adds to the sum if it is a leaf.
        depth: The depth of the deepest tree.
        offset: The constant.
    """

    roots: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    children: np.ndarray
    value: np.ndarray
    depth: np.ndarray
    offset: np.ndarray

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        flat_x, row_starts = _flattened(x)
        children = self.children.ravel()
        # Where each row stands in each tree, in shape (rows, trees). All of them descend one level at a time.
        nodes = np.broadcast_to(self.roots, (len(x), len(self.roots)))
        for _ in range(min(int(self.depth), _MOST_TREE_DEPTH)):
            above = flat_x.take(row_starts + self.feature.take(nodes)) > self.threshold.take(nodes)
            nodes = children.take(2 * nodes + above)
        return self.value.take(nodes).sum(axis=1, dtype=np.float64) + self.offset


@dataclass(frozen=True)
class FullTrees(Curve):
    """A sum of complete binary trees of one depth, which take a fifth of the space of `Trees`.

    A tree is laid out like a heap: node n leads to 2n + 1 or, above its threshold, to 2n + 2.

    Attributes:
        split: In shape (trees, inner nodes), each node's test, as an index into `feature` and `threshold`.
        feature: The feature of each distinct test.
        threshold: The value with which that test compares it.
        value: In shape (trees, leaves), what each leaf adds to the sum.
        offset: The constant.
    """

    split: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    value: np.ndarray
    offset: np.ndarray

    @cached_property
    def _unpacked(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Flat arrays of every inner node's feature, of its threshold, and of every leaf's value."""
        return (
            self.feature[self.split].ravel(),
            self.threshold[self.split].ravel(),
            self.value.astype(np.float32).ravel(),
        )

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        feature, threshold, value = self._unpacked
        tree_count, inner_count = self.split.shape
        leaf_count = inner_count + 1
        depth = inner_count.bit_length()
        flat_x, row_starts = _flattened(x)
        trees = np.arange(tree_count, dtype=np.int32)
        # Where each row stands in each tree, in shape (rows, trees). All of them descend one level at a time.
        nodes = np.zeros((len(x), tree_count), np.int32)
        for _ in range(depth):
            flat_nodes = nodes + trees * inner_count
            above = flat_x.take(row_starts + feature.take(flat_nodes)) > threshold.take(flat_nodes)
            nodes = 2 * nodes + 1 + above
        # A tree's leaves are numbered after its inner nodes.
        flat_leaves = nodes + (trees * leaf_count - inner_count)
        return value.take(flat_leaves).sum(axis=1, dtype=np.float64) + self.offset


# The classes, by the names under which predictor files store them.
CURVES: dict[str, type[Curve]] = {
    curve.__name__: curve for curve in (Quadratic, Neighbours, SupportVectors, Perceptron, Trees, FullTrees)
}


def _squared_distances(x: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Returns the squared Euclidean distance from each row to each point, in shape (rows, points)."""
    return (x * x).sum(axis=1)[:, None] - 2 * x @ points.T + (points * points).sum(axis=1)


def _flattened(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns `x` as a flat array in the trees' precision, and a column of the indices at which its rows start."""
    return x.astype(np.float32).ravel(), np.arange(0, x.size, x.shape[1], dtype=np.int32)[:, None]
