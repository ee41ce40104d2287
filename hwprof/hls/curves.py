"""The activations that the engine interpolates from a table, with their parameters in ONNX's order."""

from collections.abc import Callable
from math import erf

import numpy as np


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
# Past these inputs a curve is flat to 16 bits, so its table need not reach further.
FLAT_BEYOND = {"Sigmoid": 12.0, "Tanh": 6.0}
