"""Handlers for sequences whose length is known. The parts stay tensors of their own, so most add no node."""

from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from hwprof.errors import InputError
from hwprof.graph import ops
from hwprof.graph.onnx_io.soundness import MOST_NODES
from hwprof.graph.onnx_io.source_node import SourceNode
from hwprof.graph.onnx_io.translate.layout import split
from hwprof.graph.onnx_io.values import Parts, Stored, Value
from hwprof.graph.ops.base import require


def stacked(node: SourceNode, parts: Sequence[Value], axis: int) -> Value:
    """Joins values of one shape along a new axis."""
    require(bool(parts), "it has nothing to join")
    shape = parts[0].shape
    axis %= len(shape) + 1
    with_axis = [node.reshape(part, *shape[:axis], 1, *shape[axis:]) for part in parts]
    return node.add(ops.Concat(axis), *with_axis)


def unstacked(node: SourceNode, x: Value, axis: int) -> list[Value]:
    """Returns the entries of `x` along an axis, each without that axis."""
    count = x.shape[axis]
    if count > MOST_NODES:
        raise InputError(f"it has {count:,} parts, and the limit is {MOST_NODES:,}")
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return [node.reshape(part, *shape) for part in split(node, x, axis, (1,) * count)]


def _items(node: SourceNode) -> list[Value]:
    if 0 not in node.sequences:
        raise InputError("input 0 is no sequence; export the model again")
    return list(node.sequences[0].items)


def _position(node: SourceNode, index: int, default: int) -> int:
    (position,) = node.attribute_or_input("position", index, default=(default,))
    return int(position)


def _split(node: SourceNode) -> Parts:
    axis = node.axis(default=0)
    size = node[0].shape[axis]
    if not node.has_input(1) and not node.attribute("keepdims", 1):
        return Parts(tuple(unstacked(node, node[0], axis)))
    sizes = node.attribute_or_input("split", 1, default=(1,))
    if not node.has_input(1) or not node[1].shape:
        (step,) = sizes
        if size // step > MOST_NODES:
            raise InputError(f"it has {size // step:,} parts, and the limit is {MOST_NODES:,}")
        sizes = [min(step, size - start) for start in range(0, size, step)]
    return Parts(tuple(split(node, node[0], axis, sizes)))


def _insert(node: SourceNode) -> Parts:
    items = _items(node)
    items.insert(_position(node, 2, default=len(items)), node[1])
    return Parts(tuple(items))


def _erase(node: SourceNode) -> Parts:
    items = _items(node)
    del items[_position(node, 1, default=-1)]
    return Parts(tuple(items))


def _concat(node: SourceNode) -> Value:
    items = _items(node)
    if node.attribute("new_axis"):
        return stacked(node, items, node.attribute("axis"))
    return node.add(ops.Concat(node.with_inputs(*items).axis(default=0)), *items)


def _unsupported(node: SourceNode) -> NoReturn:
    raise InputError("optional values are not supported; export the model without them")


HANDLERS: dict[str, Callable[[SourceNode], Sequence[Value | Parts]]] = {
    **dict.fromkeys(("Optional", "OptionalGetElement", "OptionalHasElement"), _unsupported),
    "ConcatFromSequence": lambda node: [_concat(node)],
    "Identity": lambda node: [node.sequences.get(0) or node[0]],
    "SequenceAt": lambda node: [_items(node)[_position(node, 1, default=0)]],
    "SequenceConstruct": lambda node: [Parts(tuple(node[index] for index in range(len(node.inputs))))],
    "SequenceEmpty": lambda node: [Parts(())],
    "SequenceErase": lambda node: [_erase(node)],
    "SequenceInsert": lambda node: [_insert(node)],
    "SequenceLength": lambda node: [Stored.of(np.array(len(_items(node)), "int64"))],
    "SplitToSequence": lambda node: [_split(node)],
}
