"""The activations that the engine interpolates from a table, with their parameters in ONNX's order."""

from math import inf

from hwprof.graph.ops import Activation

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
