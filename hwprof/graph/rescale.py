"""The same network at another input size, batch and width."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from math import gcd, prod

from hwprof.errors import ShapeError
from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder
from hwprof.graph.graph import Graph, Node, Tensor
from hwprof.graph.ops import Op, Shape

_FEWEST_SCALED = 8


def rescale(graph: Graph, batch: int, resized: Callable[[int], int], width: float) -> Graph:
    """`resized` maps the inputs' spatial sizes. A node that no longer fits is left out, with all that follows it."""
    builder, constants = GraphBuilder(), {node.name: node.op for node in graph.nodes if not node.inputs}
    tensors: dict[str, Tensor] = {}
    for tensor in graph.inputs:
        shape = list(tensor.shape)
        for axis in range(1, len(shape)):
            spatial = (len(shape) > 3 and shape[axis] > _FEWEST_SCALED) or (len(shape) == 3 and axis == 1)
            shape[axis] = resized(shape[axis]) if spatial else shape[axis]
        shape[:1] = [size * batch for size in shape[:1]]
        tensors[tensor.name] = builder.input(f"input{len(tensors)}", tuple(shape), tensor.dtype)
    for node in graph.nodes:
        flowing = [tensor for tensor in node.inputs if not tensor.constant]
        if not flowing or isinstance(node.op, ops.Opaque) or any(tensor.name not in tensors for tensor in flowing):
            continue
        old, new = flowing[0].shape, tensors[flowing[0].name].shape
        inputs = [
            builder.add(_follow(constants[tensor.name], node, old, new)) if tensor.constant else tensors[tensor.name]
            for tensor in node.inputs
        ]
        with suppress(ShapeError):
            if (result := builder.add(_adapt(node, inputs, width), *inputs)).elements:
                tensors[node.name] = result
            else:
                builder.nodes.pop()
    draft = builder.build()
    read = tuple(tensor for tensor in draft.inputs if tensor.name in draft.consumers())
    return Graph(read, draft.nodes, draft.ends()).without_dead_nodes()


def _follow(constant: Op, node: Node, old: Shape, new: Shape) -> Op:
    """A stored operand takes the new sizes of the axes along which it matched."""
    assert isinstance(constant, ops.Constant)
    if not isinstance(node.op, ops.Binary | ops.Concat) or not 0 < len(constant.shape) <= len(old):
        return constant
    axes = zip(constant.shape, old[-len(constant.shape) :], new[-len(constant.shape) :], strict=True)
    broadcasts = isinstance(node.op, ops.Binary)
    sizes = (now if size == before and not (broadcasts and size == 1) else size for size, before, now in axes)
    return replace(constant, shape=tuple(sizes))


def _adapt(node: Node, inputs: Sequence[Tensor], width: float) -> Op:
    old, new = node.inputs[0].shape, inputs[0].shape

    def in_proportion(sizes: Shape) -> Shape:
        return tuple(round(size * now / max(before, 1)) for size, before, now in zip(sizes, old, new, strict=True))

    match op := node.op:
        case ops.Conv() if node.layer.kind == "depthwise":
            return replace(op, channels=new[1], groups=new[1])
        case ops.Conv() | ops.ConvTranspose():
            channels = op.channels if op.channels < _FEWEST_SCALED else round(op.channels * width)
            return replace(op, channels=channels, groups=gcd(op.groups, channels, new[1]))
        case ops.Pool() if op.kernel == old[2:]:
            return replace(op, kernel=new[2:])
        case ops.Resize():
            return replace(op, shape=in_proportion(op.shape))
        case ops.Slice() if min(op.steps) > 0:
            return replace(op, starts=in_proportion(op.starts), stops=in_proportion(op.stops))
        case ops.Reshape():
            kept = next((i for i, sizes in enumerate(zip(old, op.shape, strict=False)) if sizes[0] != sizes[1]), None)
            kept = min(len(old), len(op.shape)) if kept is None else kept
            rest = list(op.shape[kept:])
            if rest and 0 not in rest:
                largest = rest.index(max(rest))
                rest[largest] = prod(new[kept:]) * rest[largest] // prod(rest)
            return ops.Reshape((*new[:kept], *rest))
    return op
