"""Handlers for matrix products."""

from collections.abc import Sequence
from math import prod

from hwprof.graph import ops
from hwprof.graph.onnx_io.source_node import Handlers, SourceNode
from hwprof.graph.onnx_io.translate.elementwise import fused_activation, with_bias
from hwprof.graph.onnx_io.values import Stored, Value
from hwprof.graph.ops import Shape
from hwprof.graph.ops.base import require

# Einsum's letters are ASCII, so these can stand for the axes of its ellipsis.
_FIRST_ELLIPSIS_LABEL = 0x100


def product(node: SourceNode, left: Value, right: Value, transposed: bool = False, bias: Value | None = None) -> Value:
    """Adds a dense layer if `right` is a stored matrix, and else a `MatMul`. `transposed` is about `right`."""
    if not isinstance(right, Stored) or len(right.shape) != 2:
        if transposed:
            right = _transposed(node, right)
        return with_bias(node, node.add(ops.MatMul(), left, right), bias)
    depth, features = right.shape[::-1] if transposed else right.shape
    require(left.shape[-1] == depth, f"its weights expect {depth} features, not {left.shape[-1]}")
    has_stored_bias = isinstance(bias, Stored)
    # Where activations are rounded too, weights of 8 bits are multiplied as they are.
    if right.bits and left.dtype == "float32" and not (right.bits == 8 and node.reader.rounds_activations):
        op: ops.Dense = ops.CompressedDense(features, bias=has_stored_bias, bits=right.bits)
    else:
        op = ops.Dense(features, bias=has_stored_bias)
    return with_bias(node, node.add(op, left), None if has_stored_bias else bias)


def _transposed(node: SourceNode, matrices: Value) -> Value:
    if len(matrices.shape) == 1:
        return matrices
    *batch, rows, columns = range(len(matrices.shape))
    return node.transpose(matrices, *batch, columns, rows)


def gemm(node: SourceNode) -> Value:
    """Adds the product of a node that has Gemm's inputs and attributes."""
    left = _transposed(node, node[0]) if node.attribute("transA") else node[0]
    return product(node, left, node[1], transposed=bool(node.attribute("transB")), bias=node.optional(2))


def _fused_gemm(node: SourceNode) -> Value:
    parameters = [node.attribute(f"activation_{name}", 0.0) for name in ("alpha", "beta")]
    return fused_activation(node, gemm(node), parameters)


def _fused_matmul(node: SourceNode) -> Value:
    def operand(index: int, letter: str) -> Value:
        order = list(range(len(node[index].shape)))
        if node.attribute(f"transBatch{letter}"):
            order = [*order[1:-1], order[0], order[-1]]
        if node.attribute(f"trans{letter}"):
            order[-2:] = reversed(order[-2:])
        return node.transpose(node[index], *order)

    return product(node, operand(0, "A"), operand(1, "B"))


def _einsum(node: SourceNode) -> Value | None:
    """Multiplies the operands from left to right, as runtimes do. One with a diagonal stays opaque."""
    operands = [node[index] for index in range(len(node.inputs))]
    terms, wanted = _einsum_labels(node.attribute("equation"), [len(operand.shape) for operand in operands])
    if any(len(set(term)) < len(term) for term in terms):
        return None
    result, labels = operands[0], terms[0]
    for index in range(1, len(operands)):
        needed = "".join([wanted, *terms[index + 1 :]])
        left = _summed(node, result, labels, kept=needed + terms[index])
        right = _summed(node, operands[index], terms[index], kept=needed + labels)
        result, labels = _contracted(node, left, right, needed)
    result, labels = _summed(node, result, labels, kept=wanted)
    return node.transpose(result, *map(labels.index, wanted))


def _einsum_labels(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """Returns a label for each axis of each operand, and of the result, with any ellipsis spelled out."""
    left_side, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = left_side.split(",")
    require(len(terms) == len(ranks), f"the equation {equation!r} is not for {len(ranks)} operands")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    ellipsis = "".join(chr(_FIRST_ELLIPSIS_LABEL + axis) for axis in range(max(hidden)))
    if not arrow:
        wanted = "..." + "".join(
            sorted(label for label in left_side if label.isalpha() and left_side.count(label) == 1)
        )
    terms = [term.replace("...", ellipsis[len(ellipsis) - count :]) for term, count in zip(terms, hidden, strict=True)]
    require(list(map(len, terms)) == list(ranks), f"the equation {equation!r} does not fit its operands")
    return terms, wanted.replace("...", ellipsis)


def _summed(node: SourceNode, x: Value, labels: str, kept: str) -> tuple[Value, str]:
    """Sums over the axes whose labels are not kept, and returns the result with its labels."""
    axes = tuple(axis for axis, label in enumerate(labels) if label not in kept)
    if not axes:
        return x, labels
    return node.add(ops.Reduce("Sum", axes, keep=False), x), "".join(label for label in labels if label in kept)


def _contracted(node: SourceNode, left: tuple[Value, str], right: tuple[Value, str], kept: str) -> tuple[Value, str]:
    """Adds the matrix product of two labelled operands, and returns it with its labels."""
    (x, x_labels), (y, y_labels) = left, right
    batch = [label for label in x_labels if label in y_labels and label in kept]
    depth = [label for label in x_labels if label in y_labels and label not in kept]
    rows = [label for label in x_labels if label not in y_labels]
    columns = [label for label in y_labels if label not in x_labels]

    def sizes(value: Value, labels: str, chosen: Sequence[str]) -> Shape:
        return tuple(value.shape[labels.index(label)] for label in chosen)

    def as_matrices(value: Value, labels: str, first: Sequence[str], second: Sequence[str]) -> Value:
        ordered = node.transpose(value, *map(labels.index, [*batch, *first, *second]))
        matrix = (prod(sizes(value, labels, first)), prod(sizes(value, labels, second)))
        return node.reshape(ordered, *sizes(value, labels, batch), *matrix)

    result = product(node, as_matrices(x, x_labels, rows, depth), as_matrices(y, y_labels, depth, columns))
    shape = (*result.shape[:-2], *sizes(x, x_labels, rows), *sizes(y, y_labels, columns))
    return node.reshape(result, *shape), "".join([*batch, *rows, *columns])


HANDLERS: Handlers = {
    "Einsum": _einsum,
    "Gemm": gemm,
    "MatMul": lambda node: product(node, node[0], node[1]),
    "com.microsoft.FusedGemm": _fused_gemm,
    "com.microsoft.FusedMatMul": _fused_matmul,
    "com.microsoft.TransposeMatMul": _fused_matmul,
}
