"""The activations that the engine interpolates from a table, with their parameters in ONNX's order."""

from collections.abc import Callable
from math import erf, inf

import numpy as np

from hwprof.graph.ops import Activation


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(x / 2)) / 2


def _elu(x: np.ndarray, alpha: float) -> np.ndarray:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


CURVES: dict[str, Callable[..., np.ndarray]] = {
    "Elu": _elu,
    "Gelu": lambda x: x * (1 + np.vectorize(erf)(x / 2**0.5)) / 2,
    "HardSigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "LeakyRelu": lambda x, alpha: np.where(x > 0, x, alpha * x),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Selu": lambda x, alpha, gamma: gamma * _elu(x, alpha),
    "Sigmoid": _sigmoid,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Swish": lambda x: x * _sigmoid(x),
    "Tanh": np.tanh,
}
# These are flat for large negative inputs, and about equal to large positive ones.
_FLAT_ON_THE_LEFT = ("Elu", "Gelu", "HardSwish", "Mish", "Selu", "Softplus", "Swish")
# Past this input, those curves and the sigmoid are flat to about 14 bits.
_FLAT_BEYOND = 12.0


def table_range(op: Activation, largest_result: float) -> float:
    """Returns how far from zero the inputs of an activation's table must reach.

    Inputs on a flat end may saturate, which leaves the table finer pieces.
    """
    if op.function == "HardSigmoid" and op.parameters[0]:
        alpha, beta = op.parameters
        return max(abs(beta), abs(1 - beta)) / abs(alpha)
    if op.function in _FLAT_ON_THE_LEFT:
        return max(largest_result, _FLAT_BEYOND)
    if op.function == "Sigmoid":
        return _FLAT_BEYOND
    if op.function == "Tanh":
        return _FLAT_BEYOND / 2
    return inf
