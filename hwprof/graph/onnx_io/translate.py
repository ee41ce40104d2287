"""Turns one ONNX node into our operators.

Each handler adds operators to the graph and returns the node's results, or returns None to leave the node opaque.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from hwprof.graph import ops
from hwprof.graph.graph import Tensor
from hwprof.graph.onnx_io.constants import RESHAPES, Stored, Value, dtype_name
from hwprof.graph.onnx_io.source_node import SourceNode
from hwprof.graph.ops import Shape
from hwprof.graph.ops.activations import ATTRIBUTES
from hwprof.graph.ops.base import QUANTISED, require

_FLOAT_LIMIT = float(np.finfo(np.float32).max)
_DEFAULT_EPSILON = 1e-5
_MATRIX_TRANSPOSE = ops.Transpose((1, 0))


def translate(node: SourceNode) -> Sequence[Value] | None:
    """Adds the node to the graph and returns its results, or returns None if hwprof has no operator for it."""
    handler = _HANDLERS.get(node.proto.op_type)
    result = handler(node) if handler else None
    return [result] if isinstance(result, Tensor | Stored) else result


def _divide_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def _split_pads(totals: Sequence[int], more_at_end: bool) -> Shape:
    """Returns ONNX's `pads` that share out each axis's total between its two ends."""
    smaller = tuple(total // 2 for total in totals)
    larger = tuple(total - total // 2 for total in totals)
    return smaller + larger if more_at_end else larger + smaller


def _window(node: SourceNode, kernel: Shape) -> tuple[Shape, Shape, Shape]:
    """Returns the stride, pads and dilation of a convolution or pool, with `auto_pad` worked out."""
    rank = len(kernel)
    stride = node.attribute("strides", (1,) * rank)
    dilation = node.attribute("dilations", (1,) * rank)
    pads = node.attribute("pads", (0,) * 2 * rank)
    auto_pad = node.attribute("auto_pad")
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        totals = []
        for size, taps, step, spacing in zip(node[0].shape[2:], kernel, stride, dilation, strict=True):
            if node.proto.op_type == "ConvTranspose":
                positions, covered = size, size * step
            else:
                positions, covered = _divide_up(size, step), size
            span = (taps - 1) * spacing + 1
            totals.append(max((positions - 1) * step + span - covered, 0))
        pads = _split_pads(totals, more_at_end=auto_pad == "SAME_UPPER")
    return stride, pads, dilation


def _conv(node: SourceNode) -> Tensor:
    weight = node[1].shape
    groups = node.attribute("group", 1)
    given = node[0].shape[1]
    require(given == weight[1] * groups, f"its weights expect {weight[1] * groups} channels, not {given}")
    kernel = weight[2:]
    stride, pads, dilation = _window(node, kernel)
    op = ops.Conv(kernel, stride, pads, dilation, channels=weight[0], groups=groups, bias=node.has_input(2))
    return node.add(op, node[0])


def _conv_transpose(node: SourceNode) -> Tensor:
    weight = node[1].shape
    groups = node.attribute("group", 1)
    kernel = weight[2:]
    stride, pads, dilation = _window(node, kernel)
    op = ops.ConvTranspose(
        kernel=kernel,
        stride=stride,
        pads=pads,
        dilation=dilation,
        channels=weight[1] * groups,
        output_padding=node.attribute("output_padding", (0,) * len(kernel)),
        groups=groups,
        bias=node.has_input(2),
    )
    if wanted := node.attribute("output_shape"):
        unpadded = replace(op, pads=(0,) * len(pads)).output_shape([node[0].shape])
        totals = [have - want for have, want in zip(unpadded[2:], wanted[-len(kernel) :], strict=True)]
        op = replace(op, pads=_split_pads(totals, more_at_end=False))
    return node.add(op, node[0])


def _pool(node: SourceNode) -> Tensor | None:
    gives_indices = any(node.proto.output[1:])
    if gives_indices:
        return None
    kernel = node.attribute("kernel_shape")
    stride, pads, dilation = _window(node, kernel)
    op = ops.Pool(
        kernel=kernel,
        stride=stride,
        pads=pads,
        dilation=dilation,
        function=node.proto.op_type.removesuffix("Pool"),
        ceil=bool(node.attribute("ceil_mode")),
        count_pads=bool(node.attribute("count_include_pad")),
    )
    return node.add(op, node[0])


def _global_pool(node: SourceNode) -> Tensor:
    function = "Max" if node.proto.op_type == "GlobalMaxPool" else "Mean"
    spatial_axes = tuple(range(2, len(node[0].shape)))
    return node.add(ops.Reduce(function, spatial_axes), node[0])


def _reduce(node: SourceNode) -> Value:
    axes = node.attribute_or_input("axes", 1)
    if not axes and node.attribute("noop_with_empty_axes"):
        return node[0]
    axes = tuple(sorted(map(node.from_front, axes or range(len(node[0].shape)))))
    function = node.proto.op_type.removeprefix("Reduce")
    return node.add(ops.Reduce(function, axes, keep=bool(node.attribute("keepdims", 1))), node[0])


def _arg_max(node: SourceNode) -> Tensor:
    return node.add(ops.ArgMax(node.axis(default=0), keep=bool(node.attribute("keepdims", 1))), node[0])


def _product(
    node: SourceNode, left: Value, right: Value, transposed: bool = False, bias: Value | None = None
) -> Tensor:
    """Adds a `Dense` if `right` is a stored matrix, and else a `MatMul`. `transposed` is about `right`."""
    if isinstance(right, Stored) and len(right.shape) == 2:
        depth, features = right.shape[::-1] if transposed else right.shape
        require(left.shape[-1] == depth, f"its weights expect {depth} features, not {left.shape[-1]}")
        product = node.add(ops.Dense(features, bias=isinstance(bias, Stored)), left)
        return node.add(ops.Binary("Add"), product, bias) if isinstance(bias, Tensor) else product
    if transposed:
        right = node.add(_MATRIX_TRANSPOSE, right)
    product = node.add(ops.MatMul(), left, right)
    return product if bias is None else node.add(ops.Binary("Add"), product, bias)


def _gemm(node: SourceNode) -> Tensor:
    left = node.add(_MATRIX_TRANSPOSE, node[0]) if node.attribute("transA") else node[0]
    bias = node[2] if node.has_input(2) else None
    return _product(node, left, node[1], transposed=bool(node.attribute("transB")), bias=bias)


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


def _batch_norm(node: SourceNode) -> Tensor:
    return node.add(ops.BatchNorm(node.attribute("epsilon", _DEFAULT_EPSILON)), node[0])


def _layer_norm(node: SourceNode) -> Tensor:
    return node.add(ops.LayerNorm(node.axis(default=-1), node.attribute("epsilon", _DEFAULT_EPSILON)), node[0])


def _lrn(node: SourceNode) -> Tensor:
    op = ops.LRN(
        size=node.attribute("size"),
        alpha=node.attribute("alpha", 1e-4),
        beta=node.attribute("beta", 0.75),
        bias=node.attribute("bias", 1.0),
    )
    return node.add(op, node[0])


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


def _transpose(node: SourceNode) -> Tensor:
    reversed_axes = tuple(reversed(range(len(node[0].shape))))
    return node.add(ops.Transpose(node.attribute("perm", reversed_axes)), node[0])


def _crop(node: SourceNode, ranges: Mapping[int, slice]) -> Tensor:
    """Adds a `Slice` of the first input. An axis that `ranges` lacks stays whole."""
    bounds = [ranges.get(axis, slice(None)).indices(size) for axis, size in enumerate(node[0].shape)]
    starts, stops, steps = zip(*bounds, strict=True)
    return node.add(ops.Slice(starts, stops, steps), node[0])


def _slice(node: SourceNode) -> Tensor:
    starts = node.attribute_or_input("starts", 1)
    ends = node.attribute_or_input("ends", 2)
    axes = node.attribute_or_input("axes", 3, default=range(len(starts)))
    steps = node.attribute_or_input("steps", 4, default=(1,) * len(starts))
    ranges = zip(map(node.from_front, axes), map(slice, starts, ends, steps), strict=True)
    return _crop(node, dict(ranges))


def _split(node: SourceNode) -> list[Tensor]:
    axis = node.axis(default=0)
    count = len(node.proto.output)
    sizes = node.attribute_or_input("split", 1) or (_divide_up(node[0].shape[axis], count),) * count
    ends = np.cumsum(sizes).tolist()
    return [_crop(node, {axis: slice(end - size, end)}) for size, end in zip(sizes, ends, strict=True)]


def _pad(node: SourceNode) -> Tensor:
    rank = len(node[0].shape)
    pads = node.attribute_or_input("pads", 1)
    axes = node.attribute_or_input("axes", 3, default=range(rank))
    before = [0] * rank
    after = [0] * rank
    for index, axis in enumerate(axes):
        before[axis] = pads[index]
        after[axis] = pads[index + len(axes)]
    if node[0].dtype == QUANTISED:
        value = 0.0
    else:
        (value,) = node.attribute_or_input("value", 2, default=(0.0,))
    return node.add(ops.Pad(tuple(before), tuple(after), mode=node.attribute("mode", "constant"), value=value), node[0])


def _resize(node: SourceNode) -> Tensor:
    default_coordinates = "half_pixel" if node.opsets[""] > 10 else "asymmetric"
    coordinates = node.attribute("coordinate_transformation_mode", default_coordinates)
    shape = node.inferred_shape()
    require(len(shape) < 3 or shape[0] == node[0].shape[0], f"it would change the batch to {shape[0]}")
    return node.add(ops.Resize(shape, mode=node.attribute("mode", "nearest"), coordinates=coordinates), node[0])


def _cast(node: SourceNode) -> Value | None:
    """A cast to the same modelled type, as between float32 and float16, adds nothing."""
    target = node[1].dtype if node.proto.op_type == "CastLike" else dtype_name(node.attribute("to"))
    return node[0] if target == node[0].dtype else None


def _dequantize(node: SourceNode) -> Value | None:
    """It is part of the `Quantize` before it, unless it reads integers that were stored or passed in."""
    return None if node[0].dtype in ("int8", "uint8") else node[0]


def _dynamic_quantize(node: SourceNode) -> list[Value]:
    """The scale and the zero point count as stored, so that what is computed from them alone costs nothing."""
    scale = Stored((), "float32")
    zero_point = Stored((), "uint8")
    return [node.add(ops.Quantize(), node[0]), scale, zero_point]


def _integer_layer(node: SourceNode) -> Tensor:
    """Handles ConvInteger, MatMulInteger, QLinearConv and QLinearMatMul."""
    is_qlinear = node.proto.op_type.startswith("QLinear")
    # A pool or a reshape of 8-bit values gives 8-bit values, with no node to say so.
    source = node[0] if node[0].dtype == QUANTISED else node.add(ops.Quantize(), node[0])
    # A QLinear node has a scale and a zero point after each operand, then those of its result, and then any bias.
    operands = [source, node[3], *node.inputs[8:]] if is_qlinear else [source, node[1]]
    as_float = replace(node, inputs=operands)
    is_conv = node.proto.op_type in ("QLinearConv", "ConvInteger")
    result = _conv(as_float) if is_conv else _product(as_float, source, as_float[1])
    return node.add(ops.Quantize(), result) if is_qlinear else result


_HANDLERS: dict[str, Callable[[SourceNode], Value | Sequence[Value] | None]] = {
    **dict.fromkeys(ATTRIBUTES, _activation),
    **dict.fromkeys(RESHAPES, lambda node: node.add(ops.Reshape(node.inferred_shape()), node[0])),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "PRelu"), _binary),
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    **dict.fromkeys(("ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul"), _integer_layer),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool"), _global_pool),
    **dict.fromkeys(("Identity", "Dropout"), lambda node: node[0]),
    **dict.fromkeys(("MaxPool", "AveragePool"), _pool),
    **dict.fromkeys(("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2"), _reduce),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    "ArgMax": _arg_max,
    "BatchNormalization": _batch_norm,
    "Clip": _clip,
    "Concat": lambda node: node.add(ops.Concat(node.axis(default=1)), *node.inputs),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "Gather": lambda node: node.add(ops.Gather(node.axis(default=0)), node[0], node[1]),
    "Gemm": _gemm,
    "LayerNormalization": _layer_norm,
    "LRN": _lrn,
    "MatMul": lambda node: _product(node, node[0], node[1]),
    "Pad": _pad,
    "QuantizeLinear": lambda node: node.add(ops.Quantize(), node[0]),
    "Slice": _slice,
    "Split": _split,
    "Transpose": _transpose,
}
