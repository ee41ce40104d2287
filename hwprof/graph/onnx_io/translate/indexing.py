"""Handlers for gathers and scatters, and for the selections whose sizes depend on the data."""

from math import prod

from hwprof.graph import ops
from hwprof.graph.graph import Tensor
from hwprof.graph.onnx_io.source_node import Handlers, SourceNode, numbers_of, unknown_size
from hwprof.graph.onnx_io.values import Stored
from hwprof.graph.ops import Shape
from hwprof.graph.ops.layout import FURTHER_RESULT

# ONNX's names for the modes of GridSample before opset 20.
_OLD_MODES = {"bilinear": "linear", "bicubic": "cubic"}


def _grid_sample(node: SourceNode) -> Tensor:
    mode = node.attribute("mode", "linear")
    return node.add(ops.GridSample(_OLD_MODES.get(mode, mode)), node[0], node[1])


def _top_k(node: SourceNode) -> list[Tensor]:
    axis = node.axis(default=-1)
    size = node[0].shape[axis]
    if isinstance(node.optional(1), Tensor) and node.reader.follows_from_data([node[1]]):
        values = node.add(ops.TopK(axis, size), node[0])
        node.reader.mark_as_bounded(values, _sorting_comparisons(values.elements))
    else:
        (count,) = node.attribute_or_input("k", 1)
        values = node.add(ops.TopK(axis, count), node[0])
    return [values, node.add(ops.Opaque(FURTHER_RESULT, values.shape, "int64"), values)]


def _at_most(node: SourceNode, shape: Shape, dtype: str, comparisons: int = 0) -> Tensor:
    """Adds a node whose result can be no larger than `shape`."""
    operands = [value for value in node.inputs if value is not None]
    deciding = operands[1:] if node.proto.op_type == "Compress" else operands
    if node.proto.op_type != "NonMaxSuppression" and not node.reader.follows_from_data(deciding):
        raise unknown_size(deciding)
    return node.reader.mark_as_bounded(node.add(ops.Opaque(node.proto.op_type, shape, dtype), *operands), comparisons)


def _non_max_suppression(node: SourceNode) -> Tensor:
    """For each class, the boxes are sorted, and each is compared with all that are kept before it."""
    batch, classes, boxes = node[1].shape
    limit = node.optional(2)
    kept = min(boxes, max(numbers_of(limit, "limit")[0], 0)) if isinstance(limit, Stored) else boxes
    comparisons = _sorting_comparisons(boxes) + boxes * kept - kept * (kept + 1) // 2
    return _at_most(node, (batch * classes * kept, 3), "int64", batch * classes * comparisons)


def _compress(node: SourceNode) -> Tensor:
    shape = (prod(node[0].shape),) if node.attribute("axis") is None else node[0].shape
    return _at_most(node, shape, node[0].dtype)


def _unique(node: SourceNode) -> list[Tensor]:
    """The results are the distinct entries, and three lists of indices or counts."""
    is_flat = node.attribute("axis") is None
    shape = (prod(node[0].shape),) if is_flat else node[0].shape
    count = shape[0 if is_flat else node.axis(default=0)]
    distinct = _at_most(node, shape, node[0].dtype, _sorting_comparisons(prod(shape)))
    lists = [node.add(ops.Opaque(FURTHER_RESULT, (count,), "int64"), distinct) for _ in node.proto.output[1:]]
    return [distinct, *lists]


def _sorting_comparisons(count: int) -> int:
    return count * count.bit_length()


def _scatter_elements(node: SourceNode) -> Tensor:
    return node.add(ops.ScatterElements(node.axis(default=0)), node[0], node[1], node[2])


HANDLERS: Handlers = {
    "Compress": _compress,
    "Gather": lambda node: node.add(ops.Gather(node.axis(default=0)), node[0], node[1]),
    "GatherElements": lambda node: node.add(ops.GatherElements(node.axis(default=0)), node[0], node[1]),
    "GatherND": lambda node: node.add(ops.GatherND(node.attribute("batch_dims", 0)), node[0], node[1]),
    "GridSample": _grid_sample,
    "NonMaxSuppression": _non_max_suppression,
    "NonZero": lambda node: _at_most(node, (max(len(node[0].shape), 1), prod(node[0].shape)), "int64"),
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": lambda node: node.add(ops.ScatterND(), node[0], node[1], node[2]),
    "TopK": _top_k,
    "Unique": _unique,
    "com.microsoft.GridSample": _grid_sample,
}
