"""The one table of activations: ONNX's functions of one tensor, with their attributes and their formulas.

Clip is not listed, since ONNX gives its bounds as inputs and not as attributes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import erf

import numpy as np

# CLIP approximates Gelu by a Swish with this factor inside its sigmoid.
QUICK_GELU_FACTOR = 1.702


@dataclass(frozen=True)
class _Definition:
    """One activation.

    Attributes:
        formula: Computes it in NumPy, from the input and then the attributes. Only the smooth and leaky curves that
            networks use as activations have one.
        attributes: The ONNX attributes that become `Activation.parameters`, in order, with ONNX's defaults.
    """

    formula: Callable[..., np.ndarray] | None = None
    attributes: dict[str, float] = field(default_factory=dict)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(x / 2)) / 2


def _elu(x: np.ndarray, alpha: float) -> np.ndarray:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


_ACTIVATIONS = {
    "Abs": _Definition(),
    "Ceil": _Definition(),
    "Cos": _Definition(),
    "Erf": _Definition(),
    "Exp": _Definition(),
    "Floor": _Definition(),
    "Gelu": _Definition(lambda x: x * (1 + np.vectorize(erf)(x / 2**0.5)) / 2),
    "HardSwish": _Definition(lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    "Log": _Definition(),
    "Mish": _Definition(lambda x: x * np.tanh(np.logaddexp(x, 0))),
    "Neg": _Definition(),
    "Reciprocal": _Definition(),
    "Relu": _Definition(),
    "Round": _Definition(),
    "Sigmoid": _Definition(_sigmoid),
    "Sign": _Definition(),
    "Sin": _Definition(),
    "Softplus": _Definition(lambda x: np.logaddexp(x, 0)),
    "Softsign": _Definition(),
    "Sqrt": _Definition(),
    "Swish": _Definition(lambda x, alpha=1.0: x * _sigmoid(alpha * x)),
    "Tanh": _Definition(np.tanh),
    "Elu": _Definition(_elu, {"alpha": 1.0}),
    "HardSigmoid": _Definition(lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1), {"alpha": 0.2, "beta": 0.5}),
    "LeakyRelu": _Definition(lambda x, alpha: np.where(x > 0, x, alpha * x), {"alpha": 0.01}),
    "Selu": _Definition(lambda x, alpha, gamma: gamma * _elu(x, alpha), {"alpha": 1.6732632, "gamma": 1.050701}),
}

# The attributes of every activation, by its ONNX name.
ATTRIBUTES: dict[str, dict[str, float]] = {name: entry.attributes for name, entry in _ACTIVATIONS.items()}
# The formulas of those that have one. Call them as `FUNCTIONS[op.function](x, *op.parameters)`.
FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    name: entry.formula for name, entry in sorted(_ACTIVATIONS.items()) if entry.formula is not None
}
