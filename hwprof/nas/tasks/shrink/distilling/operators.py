"""ONNX's operators as Keras's, for a batch of many calls. Importing this loads Keras.

The calls lie along each tensor's first axis. `student.py` checks the results against ONNX Runtime's, so an operator
here need be right only for its usual attributes.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import onnx

from hwprof.graph.keras_io import keras
from hwprof.graph.onnx_io.folding import RESHAPES
from hwprof.nas.tasks.shrink.surgery.model import attribute
from hwprof.nas.tasks.shrink.surgery.trace import Trace
from hwprof.nas.tasks.shrink.surgery.windows import Window, window_of

ops = keras.ops


class Value(NamedTuple):
    """A tensor. One that `is_turned` has its second axis last, as TensorFlow's convolutions on a CPU need it."""

    tensor: Any
    is_turned: bool = False

    @property
    def plain(self) -> Any:
        rank = len(self.tensor.shape)
        return ops.transpose(self.tensor, (0, rank - 1, *range(1, rank - 1))) if self.is_turned else self.tensor

    def turned(self, rank: int) -> Any:
        """Returns the tensor with its second axis last, after broadcasting it to this many axes."""
        if self.is_turned or not self.tensor.shape:
            return self.tensor
        missing = rank - len(self.tensor.shape)
        whole = ops.reshape(self.tensor, (1,) * missing + tuple(self.tensor.shape)) if missing else self.tensor
        return ops.transpose(whole, (0, *range(2, rank), 1))


class Step(NamedTuple):
    """A node with its operands, of which an optional one may be None, and the trace of its model."""

    node: onnx.NodeProto
    operands: Sequence[Any]
    traced: Trace

    @property
    def source_shape(self) -> tuple[int, ...]:
        return self.traced.shapes[self.node.input[0]]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.traced.shapes[self.node.output[0]]

    def setting(self, name: str, index: int | None = None, default: Any = None) -> Any:
        """Returns an attribute, or the stored input at `index` that has replaced it in newer opsets."""
        if index is not None and any(self.node.input[index : index + 1]):
            return self.traced.fixed[self.node.input[index]].tolist()
        return attribute(self.node, name, default)

    def window(self, kernel: Sequence[int]) -> Window:
        return window_of(self.node, kernel, self.source_shape[2:], self.shape[2:])


def _elementwise(function: Callable[..., Any], step: Step) -> Value:
    rank = len(step.shape)
    if any(value.is_turned and len(value.tensor.shape) == rank for value in step.operands):
        return Value(function(*(value.turned(rank) for value in step.operands)), is_turned=True)
    return Value(function(*(value.plain for value in step.operands)))


def _activation(function: Callable[[Any, Step], Any], step: Step) -> Value:
    return step.operands[0]._replace(tensor=function(step.operands[0].tensor, step))


def _clip(tensor: Any, step: Step) -> Any:
    low, high = step.setting("min", 1, -np.inf), step.setting("max", 2, np.inf)
    return ops.relu6(tensor) if (low, high) == (0, 6) else ops.clip(tensor, low, high)


def _padded(tensor: Any, window: Window, fill: float = 0) -> Any:
    is_padded = any(map(any, window.pads))
    return ops.pad(tensor, [(0, 0), *window.pads, (0, 0)], constant_values=fill) if is_padded else tensor


def _convolution(step: Step) -> Value:
    source, weight, *bias = step.operands
    rank = len(step.shape)
    window = step.window(weight.tensor.shape[2:])
    tensor = source.turned(rank)
    is_same = (
        set(window.strides) == {1}
        and step.shape[2:] == step.source_shape[2:]
        and all(before == after for before, after in window.pads)
    )
    tensor = tensor if is_same else _padded(tensor, window)
    options = {"strides": window.strides, "dilation_rate": window.dilations, "padding": "same" if is_same else "valid"}
    groups = step.setting("group", default=1)
    if groups > 1 and groups == step.source_shape[1] == step.shape[1]:
        result = ops.depthwise_conv(tensor, ops.transpose(weight.tensor, (*range(2, rank), 0, 1)), **options)
    else:
        # TensorFlow's CPU kernels cannot train groups.
        kernel = ops.transpose(weight.tensor, (*range(2, rank), 1, 0))
        pairs = zip(ops.split(tensor, groups, -1), ops.split(kernel, groups, -1), strict=True)
        result = ops.concatenate([ops.conv(part, of_part, **options) for part, of_part in pairs], -1)
    return Value(result + bias[0].tensor if any(bias) else result, is_turned=True)


def _pool(function: Callable[..., Any], fill: float, step: Step) -> Value:
    window = step.window(step.setting("kernel_shape"))
    tensor = _padded(step.operands[0].turned(len(step.shape)), window, fill)
    return Value(function(tensor, window.kernel, window.strides), is_turned=True)


def _gemm(step: Step) -> Value:
    source, weight, *bias = step.operands
    result = ops.matmul(source.plain, ops.transpose(weight.plain) if step.setting("transB") else weight.plain)
    return Value(result + bias[0].plain if any(bias) else result)


def _batch_norm(step: Step) -> Value:
    scale, shift, mean, variance = (step.traced.fixed[name] for name in step.node.input[1:])
    gain = scale / np.sqrt(variance + np.float32(step.setting("epsilon", default=1e-5)))
    return Value(step.operands[0].turned(len(step.shape)) * gain + (shift - mean * gain), is_turned=True)


def _layer_norm(step: Step) -> Value:
    source, scale, *shift = (value.plain for value in step.operands if value)
    centred = source - ops.mean(source, -1, keepdims=True)
    variance = ops.mean(ops.square(centred), -1, keepdims=True)
    return Value(centred * ops.rsqrt(variance + step.setting("epsilon", default=1e-5)) * scale + sum(shift))


def _reduction(function: Callable[..., Any], step: Step) -> Value:
    rank = len(step.source_shape)
    axes = [axis % rank for axis in step.setting("axes", 1) or range(2, rank)]
    source = step.operands[0]
    if source.is_turned and step.setting("keepdims", default=1):
        return Value(function(source.tensor, [-1 if axis == 1 else axis - 1 for axis in axes], keepdims=True), True)
    return Value(function(source.plain, axes, keepdims=bool(step.setting("keepdims", default=1))))


def _concat(step: Step) -> Value:
    rank = len(step.shape)
    axis = step.setting("axis") % rank
    if axis == 1 and all(value.is_turned for value in step.operands):
        return Value(ops.concatenate([value.tensor for value in step.operands], -1), is_turned=True)
    parts = [value.plain for value in step.operands]
    # A stored part, such as a class token, is there once for all calls.
    entries = max(part.shape[0] for part in parts)
    return Value(
        ops.concatenate([ops.tile(part, (entries // part.shape[0],) + (1,) * (rank - 1)) for part in parts], axis)
    )


def _split(step: Step) -> list[Value]:
    axis = step.setting("axis", default=0) % len(step.shape)
    ends = np.cumsum([step.traced.shapes[name][axis] for name in step.node.output])[:-1].tolist()
    source = step.operands[0]
    if axis == 1 and source.is_turned:
        return [Value(part, is_turned=True) for part in ops.split(source.tensor, ends, -1)]
    return [Value(part) for part in ops.split(source.plain, ends, axis)]


def _slice(step: Step) -> Value:
    starts = step.setting("starts", 1)
    slices = [slice(None)] * len(step.shape)
    axes = step.setting("axes", 3) or range(len(starts))
    strides = step.setting("steps", 4) or [1] * len(starts)
    for axis, start, stop, stride in zip(axes, starts, step.setting("ends", 2), strides, strict=True):
        if step.shape[axis] != step.source_shape[axis]:
            slices[axis] = slice(*slice(start, stop, stride).indices(step.source_shape[axis]))
    return Value(step.operands[0].plain[tuple(slices)])


def _pad(step: Step) -> Value:
    pads = np.reshape(step.setting("pads", 1), (2, -1)).T.tolist()
    return Value(ops.pad(step.operands[0].plain, pads))


def _resize(step: Step) -> Value:
    tensor = step.operands[0].turned(len(step.shape))
    if step.setting("mode", default=b"nearest") != b"nearest":
        return Value(ops.image.resize(tensor, step.shape[2:]), is_turned=True)
    for axis, (before, after) in enumerate(zip(step.source_shape[2:], step.shape[2:], strict=True), 1):
        tensor = ops.take(tensor, np.arange(after) * before // after, axis)
    return Value(tensor, is_turned=True)


_ACTIVATIONS: dict[str, Callable[[Any, Step], Any]] = {
    "Cast": lambda tensor, step: ops.cast(tensor, "float32"),
    "Clip": _clip,
    "Dropout": lambda tensor, step: tensor,
    "Elu": lambda tensor, step: ops.elu(tensor, step.setting("alpha", default=1.0)),
    "Gelu": lambda tensor, step: ops.gelu(tensor, approximate=step.setting("approximate") == b"tanh"),
    "HardSigmoid": lambda tensor, step: ops.clip(
        step.setting("alpha", default=0.2) * tensor + step.setting("beta", default=0.5), 0, 1
    ),
    "LeakyRelu": lambda tensor, step: ops.leaky_relu(tensor, step.setting("alpha", default=0.01)),
}
_ELEMENTWISE = {
    "Abs": ops.abs,
    "Add": ops.add,
    "Div": ops.divide,
    "Erf": ops.erf,
    "Exp": ops.exp,
    "HardSwish": ops.hard_swish,
    "Identity": lambda tensor: tensor,
    "IsNaN": ops.isnan,
    "Max": ops.maximum,
    "Min": ops.minimum,
    "Mish": lambda tensor: tensor * ops.tanh(ops.softplus(tensor)),
    "Mul": ops.multiply,
    "Neg": ops.negative,
    "Pow": ops.power,
    "PRelu": lambda tensor, slope: ops.relu(tensor) - slope * ops.relu(-tensor),
    "Reciprocal": ops.reciprocal,
    "Relu": ops.relu,
    "Sigmoid": ops.sigmoid,
    "Softplus": ops.softplus,
    "Sqrt": ops.sqrt,
    "Sub": ops.subtract,
    "Sum": lambda *tensors: reduce(ops.add, tensors),
    "Tanh": ops.tanh,
    "Where": ops.where,
}
OPERATORS: dict[str, Callable[[Step], Value | list[Value]]] = {
    **{name: partial(_activation, function) for name, function in _ACTIVATIONS.items()},
    **{name: partial(_elementwise, function) for name, function in _ELEMENTWISE.items()},
    **dict.fromkeys(RESHAPES, lambda step: Value(ops.reshape(step.operands[0].plain, (-1, *step.shape[1:])))),
    "AveragePool": partial(_pool, ops.average_pool, 0),
    "BatchNormalization": _batch_norm,
    "Concat": _concat,
    "Conv": _convolution,
    "Expand": lambda step: Value(step.operands[0].plain * np.ones((1, *step.shape[1:]), np.float32)),
    "Gather": lambda step: Value(
        ops.take(step.operands[0].plain, step.setting("", 1), step.setting("axis", default=0))
    ),
    "Gemm": _gemm,
    "GlobalAveragePool": partial(_reduction, ops.mean),
    "GlobalMaxPool": partial(_reduction, ops.max),
    "LayerNormalization": _layer_norm,
    "MatMul": lambda step: Value(ops.matmul(*(value.plain for value in step.operands))),
    "MaxPool": partial(_pool, ops.max_pool, float(np.finfo(np.float32).min)),
    "Pad": _pad,
    "ReduceL2": partial(_reduction, lambda tensor, axes, keepdims: ops.sqrt(ops.sum(tensor * tensor, axes, keepdims))),
    "ReduceMax": partial(_reduction, ops.max),
    "ReduceMean": partial(_reduction, ops.mean),
    "ReduceSum": partial(_reduction, ops.sum),
    "Resize": _resize,
    "Slice": _slice,
    "Softmax": lambda step: Value(ops.softmax(step.operands[0].plain, step.setting("axis", default=-1))),
    "Split": _split,
    "Transpose": lambda step: Value(ops.transpose(step.operands[0].plain, step.setting("perm"))),
}
