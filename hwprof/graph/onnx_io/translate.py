"""Turns one ONNX node into our operators."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import onnx

from hwprof.errors import InputError
from hwprof.graph import ops
from hwprof.graph.graph import Tensor
from hwprof.graph.onnx_io.constants import RESHAPES, Stored, Value, dtype_name, infer_outputs
from hwprof.graph.ops import Shape
from hwprof.graph.ops.activations import ATTRIBUTES
from hwprof.graph.ops.base import QUANTISED, require

_FLOAT_LIMIT = float(np.finfo(np.float32).max)


@dataclass
class SourceNode:
    """An ONNX node, what is known of its inputs, and `add`, which puts an operator into the graph in its name."""

    proto: onnx.NodeProto
    inputs: Sequence[Value | None]
    opsets: Mapping[str, int]
    add: Callable[..., Tensor]

    def __post_init__(self) -> None:
        self._attributes = {attribute.name: attribute for attribute in self.proto.attribute}

    def __getitem__(self, index: int) -> Value:
        value = self.inputs[index] if self.has(index) else None
        if value is None:
            raise InputError(f"input {index} is missing")
        return value

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self._attributes:
            return default
        value = onnx.helper.get_attribute_value(self._attributes[name])
        return value.decode() if isinstance(value, bytes) else tuple(value) if isinstance(value, list) else value

    def setting(self, name: str, index: int, default: Any = None) -> Any:
        """A list that older opsets give as an attribute, and newer ones as a constant input."""
        if name in self._attributes:
            return tuple(np.atleast_1d(self.get(name)).tolist())
        if not self.has(index):
            return default
        value = self[index]
        if not isinstance(value, Stored) or value.values is None:
            raise InputError(f"its {name} are only known when the model runs; export it with fixed {name}")
        return tuple(value.values.ravel().tolist())

    def axis(self, default: int) -> int:
        return self.positive(self.get("axis", default))

    def positive(self, axis: int) -> int:
        rank = len(self[0].shape)
        require(-rank <= axis < rank, f"axis {axis} is outside shape {self[0].shape}")
        return axis % rank

    def inferred_shape(self, output: int = 0) -> Shape:
        result = infer_outputs(self.proto, self.inputs, self.opsets)[output]
        if result is None:
            raise InputError("the size of its result is only known when the model runs; export it with fixed sizes")
        return result[0]


def translate(node: SourceNode) -> Sequence[Value] | None:
    """The node's results, or None if hwprof has no operator for it."""
    handler = _HANDLERS.get(node.proto.op_type)
    result = handler(node) if handler else None
    return [result] if isinstance(result, Tensor | Stored) else result


def _window(node: SourceNode, kernel: Shape) -> tuple[Shape, Shape, Shape, Shape]:
    rank = len(kernel)
    stride, dilation = node.get("strides", (1,) * rank), node.get("dilations", (1,) * rank)
    pads = node.get("pads", (0,) * 2 * rank)
    automatic = node.get("auto_pad")
    if automatic in ("SAME_UPPER", "SAME_LOWER"):
        totals = []
        for size, k, s, d in zip(node[0].shape[2:], kernel, stride, dilation, strict=True):
            last_start = size * s - s if node.proto.op_type == "ConvTranspose" else (-(-size // s) - 1) * s
            covered = size * s if node.proto.op_type == "ConvTranspose" else size
            totals.append(max(last_start + (k - 1) * d + 1 - covered, 0))
        smaller, larger = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
        pads = smaller + larger if automatic == "SAME_UPPER" else larger + smaller
    return kernel, stride, pads, dilation


def _conv(node: SourceNode) -> Tensor:
    weight, groups = node[1].shape, node.get("group", 1)
    given = node[0].shape[1]
    require(given == weight[1] * groups, f"its weights expect {weight[1] * groups} channels, not {given}")
    return node.add(ops.Conv(*_window(node, weight[2:]), weight[0], groups, node.has(2)), node[0])


def _conv_transpose(node: SourceNode) -> Tensor:
    weight, groups = node[1].shape, node.get("group", 1)
    kernel, stride, pads, dilation = _window(node, weight[2:])
    extra = node.get("output_padding", (0,) * len(kernel))
    if wanted := node.get("output_shape"):
        full = ops.ConvTranspose(kernel, stride, (0,) * len(pads), dilation, 1, extra).output_shape([node[0].shape])
        totals = [have - want for have, want in zip(full[2:], wanted[-len(kernel) :], strict=True)]
        pads = tuple(total - total // 2 for total in totals) + tuple(total // 2 for total in totals)
    op = ops.ConvTranspose(kernel, stride, pads, dilation, weight[1] * groups, extra, groups, node.has(2))
    return node.add(op, node[0])


def _pool(node: SourceNode) -> Tensor | None:
    if any(node.proto.output[1:]):
        return None
    function = node.proto.op_type.removesuffix("Pool")
    flags = bool(node.get("ceil_mode")), bool(node.get("count_include_pad"))
    return node.add(ops.Pool(*_window(node, node.get("kernel_shape")), function, *flags), node[0])


def _global_pool(node: SourceNode) -> Tensor:
    function = "Max" if node.proto.op_type == "GlobalMaxPool" else "Mean"
    return node.add(ops.Reduce(function, tuple(range(2, len(node[0].shape)))), node[0])


def _reduce(node: SourceNode) -> Value:
    axes = node.setting("axes", 1)
    if not axes and node.get("noop_with_empty_axes"):
        return node[0]
    axes = tuple(sorted(map(node.positive, axes or range(len(node[0].shape)))))
    return node.add(ops.Reduce(node.proto.op_type.removeprefix("Reduce"), axes, bool(node.get("keepdims", 1))), node[0])


def _product(
    node: SourceNode, left: Value, right: Value, transposed: bool = False, bias: Value | None = None
) -> Tensor:
    if isinstance(right, Stored) and len(right.shape) == 2:
        depth, features = right.shape[::-1] if transposed else right.shape
        require(left.shape[-1] == depth, f"its weights expect {depth} features, not {left.shape[-1]}")
        product = node.add(ops.Dense(features, isinstance(bias, Stored)), left)
        return node.add(ops.Binary("Add"), product, bias) if isinstance(bias, Tensor) else product
    product = node.add(ops.MatMul(), left, node.add(ops.Transpose((1, 0)), right) if transposed else right)
    return product if bias is None else node.add(ops.Binary("Add"), product, bias)


def _gemm(node: SourceNode) -> Tensor:
    left = node.add(ops.Transpose((1, 0)), node[0]) if node.get("transA") else node[0]
    return _product(node, left, node[1], bool(node.get("transB")), node[2] if node.has(2) else None)


def _activation(node: SourceNode) -> Tensor:
    function = node.proto.op_type
    parameters = tuple(node.get(name, default) for name, default in ATTRIBUTES[function].items())
    return node.add(ops.Activation(function, parameters), node[0])


def _clip(node: SourceNode) -> Tensor | None:
    if any(isinstance(bound, Tensor) for bound in node.inputs[1:]):
        return None
    bounds = node.setting("min", 1, (-_FLOAT_LIMIT,)) + node.setting("max", 2, (_FLOAT_LIMIT,))
    return node.add(ops.Activation("Clip", tuple(np.clip(bounds, -_FLOAT_LIMIT, _FLOAT_LIMIT).tolist())), node[0])


def _binary(node: SourceNode) -> Value:
    op = ops.Binary("Add" if node.proto.op_type == "Sum" else node.proto.op_type)
    result = node[0]
    for index in range(1, len(node.inputs)):
        result = node.add(op, result, node[index])
    return result


def _softmax(node: SourceNode) -> Tensor:
    if node.opsets[""] >= 13:
        return node.add(ops.Softmax(node.axis(-1)), node[0])
    # Older opsets normalise over the axis and all that follow it.
    axis, shape = node.axis(1), node[0].shape
    if prod(shape[axis + 1 :]) == 1:
        return node.add(ops.Softmax(axis), node[0])
    rows = node.add(ops.Reshape((prod(shape[:axis]), prod(shape[axis:]))), node[0])
    return node.add(ops.Reshape(shape), node.add(ops.Softmax(1), rows))


def _crop(node: SourceNode, ranges: Mapping[int, slice]) -> Tensor:
    bounds = [ranges.get(axis, slice(None)).indices(size) for axis, size in enumerate(node[0].shape)]
    return node.add(ops.Slice(*zip(*bounds, strict=True)), node[0])


def _slice(node: SourceNode) -> Tensor:
    starts, ends = node.setting("starts", 1), node.setting("ends", 2)
    axes, steps = node.setting("axes", 3, range(len(starts))), node.setting("steps", 4, (1,) * len(starts))
    ranges = zip(map(node.positive, axes), map(slice, starts, ends, steps), strict=True)
    return _crop(node, dict(ranges))


def _split(node: SourceNode) -> list[Tensor]:
    axis, count = node.axis(0), len(node.proto.output)
    sizes = node.setting("split", 1) or (-(-node[0].shape[axis] // count),) * count
    ends = np.cumsum(sizes).tolist()
    return [_crop(node, {axis: slice(end - size, end)}) for size, end in zip(sizes, ends, strict=True)]


def _pad(node: SourceNode) -> Tensor:
    rank = len(node[0].shape)
    pads, axes = node.setting("pads", 1), node.setting("axes", 3, range(rank))
    before, after = [0] * rank, [0] * rank
    for index, axis in enumerate(axes):
        before[axis], after[axis] = pads[index], pads[index + len(axes)]
    (value,) = (0.0,) if node[0].dtype == QUANTISED else node.setting("value", 2, (0.0,))
    return node.add(ops.Pad(tuple(before), tuple(after), node.get("mode", "constant"), value), node[0])


def _resize(node: SourceNode) -> Tensor:
    coordinates = node.get("coordinate_transformation_mode", "half_pixel" if node.opsets[""] > 10 else "asymmetric")
    shape = node.inferred_shape()
    require(len(shape) < 3 or shape[0] == node[0].shape[0], f"it would change the batch to {shape[0]}")
    return node.add(ops.Resize(shape, node.get("mode", "nearest"), coordinates), node[0])


def _cast(node: SourceNode) -> Value | None:
    target = node[1].dtype if node.proto.op_type == "CastLike" else dtype_name(node.get("to"))
    return node[0] if target == node[0].dtype else None


def _dequantize(node: SourceNode) -> Value | None:
    """Part of the `Quantize` before it, unless it reads integers that were stored or passed in."""
    return None if node[0].dtype in ("int8", "uint8") else node[0]


def _dynamic_quantize(node: SourceNode) -> list[Value]:
    return [node.add(ops.Quantize(), node[0]), Stored((), "float32"), Stored((), "uint8")]


def _integer_layer(node: SourceNode) -> Tensor:
    """ConvInteger and MatMulInteger, and the QLinear pair, whose operands each have a scale and a zero point."""
    linear = node.proto.op_type.startswith("QLinear")
    # A pool or a reshape of 8-bit values gives 8-bit values, with no node to say so.
    source = node[0] if node[0].dtype == QUANTISED else node.add(ops.Quantize(), node[0])
    plain = replace(node, inputs=[source, node[3], *node.inputs[8:]] if linear else [source, node[1]])
    result = _conv(plain) if node.proto.op_type in ("QLinearConv", "ConvInteger") else _product(plain, source, plain[1])
    return node.add(ops.Quantize(), result) if linear else result


_HANDLERS: dict[str, Callable[[SourceNode], Value | Sequence[Value] | None]] = {
    **dict.fromkeys(ATTRIBUTES, _activation),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "PRelu"), _binary),
    **dict.fromkeys(("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2"), _reduce),
    **dict.fromkeys(("MaxPool", "AveragePool"), _pool),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool"), _global_pool),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    **dict.fromkeys(("Identity", "Dropout"), lambda node: node[0]),
    **dict.fromkeys(RESHAPES, lambda node: node.add(ops.Reshape(node.inferred_shape()), node[0])),
    "ArgMax": lambda node: node.add(ops.ArgMax(node.axis(0), bool(node.get("keepdims", 1))), node[0]),
    "BatchNormalization": lambda node: node.add(ops.BatchNorm(node.get("epsilon", 1e-5)), node[0]),
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    **dict.fromkeys(("ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul"), _integer_layer),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    "MatMul": lambda node: _product(node, node[0], node[1]),
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "QuantizeLinear": lambda node: node.add(ops.Quantize(), node[0]),
    "Clip": _clip,
    "Concat": lambda node: node.add(ops.Concat(node.axis(1)), *node.inputs),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Gather": lambda node: node.add(ops.Gather(node.axis(0)), node[0], node[1]),
    "Gemm": _gemm,
    "LayerNormalization": lambda node: node.add(ops.LayerNorm(node.axis(-1), node.get("epsilon", 1e-5)), node[0]),
    "LRN": lambda node: node.add(
        ops.LRN(node.get("size"), node.get("alpha", 1e-4), node.get("beta", 0.75), node.get("bias", 1.0)), node[0]
    ),
    "Pad": _pad,
    "Slice": _slice,
    "Split": _split,
    "Transpose": lambda node: node.add(
        ops.Transpose(node.get("perm", tuple(reversed(range(len(node[0].shape)))))), node[0]
    ),
}
