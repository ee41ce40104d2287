"""Handlers for functions of each element, and for reductions."""

from collections.abc import Sequence
from math import prod

import numpy as np

from hwprof.graph import ops
from hwprof.graph.graph import Tensor
from hwprof.graph.onnx_io.source_node import Handlers, SourceNode
from hwprof.graph.onnx_io.values import Stored, Value, dtype_name
from hwprof.graph.ops.activations import ATTRIBUTES, QUICK_GELU_FACTOR

_FLOAT_LIMIT = float(np.finfo(np.float32).max)
_GELU = ops.Activation("Gelu")
_ADD = ops.Binary("Add")
_MUL = ops.Binary("Mul")
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")


def fused_activation(node: SourceNode, x: Value, parameters: Sequence[float]) -> Value:
    """Adds the activation that a fused node names in its attribute `activation`, if it names one."""
    function = node.attribute("activation")
    if not function:
        return x
    if function != "Clip" and function not in ATTRIBUTES:
        return node.add(ops.Opaque(function, x.shape, x.dtype), x)
    count = 2 if function == "Clip" else len(ATTRIBUTES[function])
    return node.add(ops.Activation(function, tuple(parameters[:count])), x)


def with_bias(node: SourceNode, x: Value, bias: Value | None) -> Value:
    """Adds a bias, if there is one."""
    return x if bias is None else node.add(_ADD, x, bias)


def _activation(node: SourceNode) -> Tensor:
    function = node.proto.op_type
    parameters = tuple(node.attribute(name, default) for name, default in ATTRIBUTES[function].items())
    return node.add(ops.Activation(function, parameters), node[0])


def _clip(node: SourceNode) -> Tensor | None:
    if any(isinstance(bound, Tensor) for bound in node.inputs[1:]):
        return None
    low = node.attribute_or_input("min", 1, default=(-_FLOAT_LIMIT,))
    high = node.attribute_or_input("max", 2, default=(_FLOAT_LIMIT,))
    bounds = np.clip((*low, *high), -_FLOAT_LIMIT, _FLOAT_LIMIT)
    return node.add(ops.Activation("Clip", tuple(bounds.tolist())), node[0])


def _binary(node: SourceNode) -> Value:
    """Sum, Max and Min take any number of operands, and become a chain."""
    op = ops.Binary("Add" if node.proto.op_type == "Sum" else node.proto.op_type)
    result = node[0]
    for index in range(1, len(node.inputs)):
        result = node.add(op, result, node[index])
    return result


def _reduce(node: SourceNode) -> Value:
    axes = node.attribute_or_input("axes", 1)
    if not axes and node.attribute("noop_with_empty_axes"):
        return node[0]
    axes = tuple(sorted(map(node.from_front, axes or range(len(node[0].shape)))))
    function = node.proto.op_type.removeprefix("Reduce")
    return node.add(ops.Reduce(function, axes, keep=bool(node.attribute("keepdims", 1))), node[0])


def _arg_max(node: SourceNode) -> Tensor:
    return node.add(ops.ArgMax(node.axis(default=0), keep=bool(node.attribute("keepdims", 1))), node[0])


def _softmax(node: SourceNode) -> Tensor:
    if node.opsets[""] >= 13:
        return node.add(ops.Softmax(node.axis(default=-1)), node[0])
    # Older opsets normalise over the axis and all that follow it.
    axis = node.axis(default=1)
    shape = node[0].shape
    if prod(shape[axis + 1 :]) == 1:
        return node.add(ops.Softmax(axis), node[0])
    rows = node.add(ops.Reshape((prod(shape[:axis]), prod(shape[axis:]))), node[0])
    return node.add(ops.Reshape(shape), node.add(ops.Softmax(1), rows))


def _cast(node: SourceNode) -> Value | None:
    """A cast to the same modelled type, as between float32 and float16, adds nothing."""
    target = node[1].dtype if node.proto.op_type == "CastLike" else dtype_name(node.attribute("to"))
    return node[0] if target == node[0].dtype else None


def _swish(node: SourceNode, default_factor: float) -> Tensor:
    """Only two factors are in common use, and are read as one operator."""
    factor = round(node.attribute("alpha", default_factor), 3)
    if factor in (1, QUICK_GELU_FACTOR):
        return node.add(ops.Activation("Swish", () if factor == 1 else (factor,)), node[0])
    scaled = node.add(_MUL, node[0], Stored.of(np.array(node.attribute("alpha"), "float32")))
    return node.add(_MUL, node[0], node.add(ops.Activation("Sigmoid"), scaled))


def _gelu_with_bias(node: SourceNode) -> Tensor:
    return node.add(_GELU, with_bias(node, node[0], node.optional(1)))


HANDLERS: Handlers = {
    **dict.fromkeys(ATTRIBUTES, _activation),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "PRelu"), _binary),
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    **{f"Reduce{function}": _reduce for function in _REDUCTIONS},
    **{f"com.microsoft.{name}": _gelu_with_bias for name in ("Gelu", "FastGelu", "BiasGelu")},
    "ArgMax": _arg_max,
    "BitCast": lambda node: node.add(ops.Opaque("Cast", node[0].shape, dtype_name(node.attribute("to"))), node[0]),
    "Clip": _clip,
    "Dropout": lambda node: node[0],
    "Swish": lambda node: _swish(node, default_factor=1),
    "com.microsoft.BiasAdd": lambda node: node.add(_ADD, with_bias(node, node[0], node[1]), node[2]),
    "com.microsoft.QuickGelu": lambda node: _swish(node, default_factor=QUICK_GELU_FACTOR),
}
