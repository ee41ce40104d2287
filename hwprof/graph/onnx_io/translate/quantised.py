"""Handlers for the nodes that quantisers write.

A node that computes in 8 bits becomes the float operator between two `Quantize` nodes, as in a QDQ file. Its scales and
zero points say nothing of its time.
"""

from collections.abc import Callable

from hwprof.graph import ops
from hwprof.graph.graph import Tensor
from hwprof.graph.onnx_io.folding import quantised_weights
from hwprof.graph.onnx_io.source_node import Handlers, SourceNode
from hwprof.graph.onnx_io.translate.products import gemm, product
from hwprof.graph.onnx_io.translate.windows import conv, global_pool, pool, with_channels_first
from hwprof.graph.onnx_io.values import Stored, Value
from hwprof.graph.ops.base import QUANTISED, broadcast, require

# MatMulNBits rounds its input to int8 at this `accuracy_level`.
_INT8_ACCURACY_LEVEL = 4


def _quantize(node: SourceNode) -> Value:
    return quantised_weights(node) if isinstance(node[0], Stored) else node.add(ops.Quantize(), node[0])


def _dequantize(node: SourceNode) -> Value:
    """It is part of the `Quantize` before it, unless it reads integers that were stored or passed in."""
    x = node[0]
    if isinstance(x, Stored):
        return quantised_weights(node)
    return x if x.dtype in (QUANTISED, "float32") else node.add(ops.Opaque("DequantizeLinear", x.shape, "float32"), x)


def _dynamic_quantize(node: SourceNode) -> list[Value]:
    """The scale and the zero point count as stored, so that what is computed from them alone costs nothing."""
    scale = Stored((), "float32")
    zero_point = Stored((), "uint8")
    return [node.add(ops.Quantize(), node[0]), scale, zero_point]


def _rounded(node: SourceNode, x: Value) -> Value:
    """Returns an operand as 8-bit values. A pool or a reshape of such values gives them too, with no node to say so."""
    if isinstance(x, Stored):
        return x
    return x if x.dtype == QUANTISED else node.add(ops.Quantize(), x)


def _in_int8(
    handler: Callable[[SourceNode], Value], *operands: int, rounds_result: bool = True
) -> Callable[[SourceNode], Value]:
    """Returns a handler that runs a float operator's handler on the inputs at these indices, of which some may lack."""

    def on_rounded(node: SourceNode) -> Value:
        return handler(node.with_inputs(_rounded(node, node[0]), *node.inputs[1:]))

    def handle(node: SourceNode) -> Value:
        as_float = node.with_inputs(*map(node.optional, operands))
        result = with_channels_first(as_float, on_rounded) if node.attribute("channels_last") else on_rounded(as_float)
        return node.add(ops.Quantize(), result) if rounds_result else result

    return handle


def _matmul(node: SourceNode) -> Value:
    return product(node, node[0], node[1], bias=node.optional(2))


def _binary(function: str) -> Callable[[SourceNode], Value]:
    def handle(node: SourceNode) -> Value:
        computed_first = sorted((node[0], node[3]), key=lambda value: isinstance(value, Stored))
        return node.add(ops.Quantize(), node.add(ops.Binary(function), *(_rounded(node, x) for x in computed_first)))

    return handle


def _concat(node: SourceNode) -> Tensor:
    """After the result's scale and zero point, each part comes with its own two."""
    parts = [_rounded(node, node[index]) for index in range(2, len(node.inputs), 3)]
    axis = node.with_inputs(*parts).axis(default=1)
    return node.add(ops.Quantize(), node.add(ops.Concat(axis), *parts))


def _where(node: SourceNode) -> Tensor:
    shape = broadcast(node[0].shape, broadcast(node[1].shape, node[4].shape))
    return node.add(ops.Quantize(), node.add(ops.Opaque("Where", shape, "float32"), node[0], node[1], node[4]))


def _qgemm(node: SourceNode) -> Value:
    """Without a scale for its result, it gives floats."""
    return _in_int8(gemm, 0, 3, 6, rounds_result=node.has_input(7))(node)


def _matmul_of_few_bits(node: SourceNode) -> Tensor:
    depth = node.attribute("K")
    require(node[0].shape[-1] == depth, f"its weights expect {depth} features, not {node[0].shape[-1]}")
    op = ops.CompressedDense(
        features=node.attribute("N"),
        bias=node.has_input(5),
        bits=node.attribute("bits", 4),
        int8_products=node.attribute("accuracy_level") == _INT8_ACCURACY_LEVEL,
    )
    return node.add(op, node[0])


def _gather_of_few_bits(node: SourceNode) -> Tensor:
    """A table of bytes holds several values in each, along its last axis."""
    *rows, width = node[0].shape
    if node[0].dtype == "uint8":
        width = width * 8 // node.attribute("bits", 4)
    axis = node.from_front(node.attribute("gather_axis", 0))
    return node.add(ops.Gather(axis), Stored((*rows, width), "float32"), node[1])


def _leaky_relu(node: SourceNode) -> Tensor:
    return node.add(ops.Activation("LeakyRelu", (node.attribute("alpha", 0.01),)), node[0])


HANDLERS: Handlers = {
    "ConvInteger": _in_int8(conv, 0, 1, rounds_result=False),
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "MatMulInteger": _in_int8(_matmul, 0, 1, rounds_result=False),
    "QLinearConv": _in_int8(conv, 0, 3, 8),
    "QLinearMatMul": _in_int8(_matmul, 0, 3),
    "QuantizeLinear": _quantize,
    "com.microsoft.DequantizeLinear": _dequantize,
    "com.microsoft.DynamicQuantizeMatMul": _in_int8(_matmul, 0, 1, 4, rounds_result=False),
    "com.microsoft.GatherBlockQuantized": _gather_of_few_bits,
    "com.microsoft.MatMulBnb4": _matmul_of_few_bits,
    "com.microsoft.MatMulIntegerToFloat": _in_int8(_matmul, 0, 1, 6, rounds_result=False),
    "com.microsoft.MatMulNBits": _matmul_of_few_bits,
    "com.microsoft.QGemm": _qgemm,
    "com.microsoft.QLinearAdd": _binary("Add"),
    "com.microsoft.QLinearAveragePool": _in_int8(pool, 0),
    "com.microsoft.QLinearConcat": _concat,
    "com.microsoft.QLinearConv": _in_int8(conv, 0, 3, 8),
    "com.microsoft.QLinearGlobalAveragePool": _in_int8(global_pool, 0),
    "com.microsoft.QLinearLeakyRelu": _in_int8(_leaky_relu, 0),
    "com.microsoft.QLinearMul": _binary("Mul"),
    "com.microsoft.QLinearSigmoid": _in_int8(lambda node: node.add(ops.Activation("Sigmoid"), node[0]), 0),
    "com.microsoft.QLinearSoftmax": _in_int8(lambda node: node.add(ops.Softmax(node.axis(default=-1)), node[0]), 0),
    "com.microsoft.QLinearWhere": _where,
    "com.microsoft.QuantizeLinear": _quantize,
}
