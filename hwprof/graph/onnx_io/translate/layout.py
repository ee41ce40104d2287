"""Handlers for the operators that move or relabel data."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from hwprof.graph import ops
from hwprof.graph.graph import Tensor
from hwprof.graph.onnx_io.folding import RESHAPES
from hwprof.graph.onnx_io.source_node import Handlers, NotStaticError, SourceNode, numbers_of
from hwprof.graph.onnx_io.translate.windows import divide_up
from hwprof.graph.onnx_io.values import Value
from hwprof.graph.ops.base import QUANTISED, broadcast, require


def _transpose(node: SourceNode) -> Tensor:
    reversed_axes = tuple(reversed(range(len(node[0].shape))))
    return node.add(ops.Transpose(node.attribute("perm", reversed_axes)), node[0])


def crop(node: SourceNode, x: Value, ranges: Mapping[int, slice]) -> Tensor:
    """Adds a `Slice` of `x`. An axis that `ranges` lacks stays whole."""
    bounds = [ranges.get(axis, slice(None)).indices(size) for axis, size in enumerate(x.shape)]
    starts, stops, steps = zip(*bounds, strict=True)
    return node.add(ops.Slice(starts, stops, steps), x)


def _slice(node: SourceNode) -> Tensor:
    try:
        return _fixed_slice(node)
    except NotStaticError:
        # Bounds that are computed from a layer's results can at most keep the whole tensor.
        if not node.reader.follows_from_data(node.inputs[1:]):
            raise
        return node.reader.mark_as_bounded(crop(node, node[0], {}))


def _fixed_slice(node: SourceNode) -> Tensor:
    starts = node.attribute_or_input("starts", 1)
    ends = node.attribute_or_input("ends", 2)
    axes = node.attribute_or_input("axes", 3, default=range(len(starts)))
    steps = node.attribute_or_input("steps", 4, default=(1,) * len(starts))
    ranges = zip(map(node.from_front, axes), map(slice, starts, ends, steps), strict=True)
    return crop(node, node[0], dict(ranges))


def _split(node: SourceNode) -> list[Tensor]:
    axis = node.axis(default=0)
    count = len(node.proto.output)
    sizes = node.attribute_or_input("split", 1) or (divide_up(node[0].shape[axis], count),) * count
    return split(node, node[0], axis, sizes)


def split(node: SourceNode, x: Value, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    """Adds the slices that cut `x` into parts of these sizes along an axis."""
    ends = np.cumsum(sizes).tolist()
    return [crop(node, x, {axis: slice(end - size, end)}) for size, end in zip(sizes, ends, strict=True)]


def _pad(node: SourceNode) -> Tensor:
    rank = len(node[0].shape)
    pads = node.attribute_or_input("pads", 1)
    axes = node.attribute_or_input("axes", 3, default=range(rank))
    before = [0] * rank
    after = [0] * rank
    for index, axis in enumerate(axes):
        before[axis] = pads[index]
        after[axis] = pads[index + len(axes)]
    if node[0].dtype == QUANTISED or isinstance(node.optional(2), Tensor):
        value = 0.0
    else:
        (value,) = node.attribute_or_input("value", 2, default=(0.0,))
    return node.add(ops.Pad(tuple(before), tuple(after), mode=node.attribute("mode", "constant"), value=value), node[0])


def _resize(node: SourceNode) -> Value:
    default_coordinates = "half_pixel" if node.opsets[""] > 10 else "asymmetric"
    coordinates = node.attribute("coordinate_transformation_mode", default_coordinates)
    shape = node.inferred_shape()
    require(len(shape) < 3 or shape[0] == node[0].shape[0], f"it would change the batch to {shape[0]}")
    # Decoders often bring every map to the size of the largest, that one included, and runtimes drop that.
    if shape == node[0].shape and not coordinates.startswith("tf_") and _scales_nothing(node):
        return node[0]
    return node.add(ops.Resize(shape, mode=node.attribute("mode", "nearest"), coordinates=coordinates), node[0])


def _scales_nothing(node: SourceNode) -> bool:
    """A scale such as 1.01 may keep the size, and still moves the pixels."""
    index = 2 if node.opsets[""] > 10 else 1
    return all(scale == 1 for scale in node.attribute_or_input("scales", index, default=()))


def _expand(node: SourceNode) -> Value | None:
    """Exporters write many that repeat nothing, and runtimes drop those."""
    if isinstance(node[1], Tensor):
        return None
    shape = broadcast(node[0].shape, numbers_of(node[1], "shape"))
    return node.reshape(node[0], *shape) if prod(shape) == prod(node[0].shape) else None


def _tile(node: SourceNode) -> Value | None:
    if isinstance(node[1], Tensor):
        return None
    repeats = numbers_of(node[1], "repeats")
    return node[0] if prod(repeats) == 1 else node.add(ops.Tile(repeats), node[0])


HANDLERS: Handlers = {
    **dict.fromkeys(RESHAPES, lambda node: node.add(ops.Reshape(node.inferred_shape()), node[0])),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    "Concat": lambda node: node.add(ops.Concat(node.axis(default=1)), *map(node.__getitem__, range(len(node.inputs)))),
    "DepthToSpace": lambda node: node.add(ops.DepthToSpace(node.attribute("blocksize")), node[0]),
    "Expand": _expand,
    "Pad": _pad,
    "Slice": _slice,
    "SpaceToDepth": lambda node: node.add(ops.SpaceToDepth(node.attribute("blocksize")), node[0]),
    "Split": _split,
    "Tile": _tile,
    "Transpose": _transpose,
}
