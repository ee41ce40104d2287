"""Random weights, for timing a graph that was never trained."""

from functools import cache
from math import prod

import numpy as np

from hwprof.graph import ops
from hwprof.graph.graph import Graph

Weights = dict[str, np.ndarray]


@cache
def _noise() -> np.ndarray:
    # Drawing every weight afresh would take longer than timing the network.
    return np.random.default_rng(0).standard_normal(1_000_003, dtype=np.float32)


def random_weights(graph: Graph, seed: int = 0) -> Weights:
    """Scaled to keep activations near 1, away from slow denormals, and distinct, since runtimes merge equal layers."""
    rng = np.random.default_rng(seed)
    weights = {}
    for node in graph.nodes:
        if node.shares:
            continue
        for role, shape in node.layer.weights.items():
            start = int(rng.integers(len(_noise()) // 2))
            values = np.resize(_noise()[start : start + prod(shape)], shape)
            if role == "weight":
                values *= (node.output.elements / max(node.layer.macs, 1)) ** 0.5
            elif role in ("scale", "variance", "value"):
                values = 1 + 0.1 * np.tanh(values)
            else:
                values *= 0.1
            if isinstance(node.op, ops.Constant):
                values = np.asarray(values, node.op.dtype)
            weights[node.weight_name(role)] = values
    return weights
