"""Random weights, for timing a graph that was never trained."""

from functools import cache
from math import prod

import numpy as np

from hwprof.graph import ops
from hwprof.graph.graph import Graph

# The values of a graph's stored arrays, by `Node.weight_name`, in ONNX's layout.
Weights = dict[str, np.ndarray]

_NOISE_LENGTH = 1_000_003
# Arrays that may multiply or divide a result get values near 1. Biases and means get values near 0.
_ROLES_NEAR_ONE = ("scale", "variance", "value")
_SPREAD = 0.1
# The second operand of these holds indices. Stored ones get 0, which is valid for any axis.
_INDEXING_OPS = (ops.Gather, ops.GatherElements, ops.GatherND, ops.ScatterElements, ops.ScatterND)


@cache
def _noise() -> np.ndarray:
    """Returns the normal noise that weights are cut from. Drawing each afresh would take longer than timing it."""
    return np.random.default_rng(0).standard_normal(_NOISE_LENGTH, dtype=np.float32)


def random_weights(graph: Graph, seed: int = 0) -> Weights:
    """Returns random values for all of a graph's weights.

    They are scaled to keep activations near 1, away from slow denormals. They differ from layer to layer, since
    runtimes merge equal layers.
    """
    rng = np.random.default_rng(seed)
    weights = {}
    indices = {node.inputs[1].name for node in graph.nodes if isinstance(node.op, _INDEXING_OPS)}
    for node in graph.nodes:
        if node.shares:
            continue
        for role, shape in node.layer.weights.items():
            start = int(rng.integers(_NOISE_LENGTH // 2))
            values = np.resize(_noise()[start : start + prod(shape)], shape)
            if role in ("weight", "recurrence"):
                # One over the root of the number of products that each element of the result sums.
                values *= (node.output.elements / max(node.layer.macs, 1)) ** 0.5
            elif role in _ROLES_NEAR_ONE:
                values = 1 + _SPREAD * np.tanh(values)
            else:
                values *= _SPREAD
            if isinstance(node.op, ops.Constant):
                values = np.zeros(shape, node.op.dtype) if node.name in indices else np.asarray(values, node.op.dtype)
            weights[node.weight_name(role)] = values
    return weights
