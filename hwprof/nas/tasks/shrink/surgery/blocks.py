"""Finds the residual blocks of a model, and leaves some out."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import onnx
from onnx import helper

from hwprof.nas.tasks.shrink.surgery.layers import Layer
from hwprof.nas.tasks.shrink.surgery.model import EditableModel, operator
from hwprof.nas.tasks.shrink.surgery.trace import Trace


class Block(NamedTuple):
    """A branch whose result is added to its own input.

    Attributes:
        add: The name of the node that adds them.
        shortcut: The input, which stands for the sum once the block is left out.
        nodes: The names of the nodes that are then no longer needed.
    """

    add: str
    shortcut: str
    nodes: frozenset[str]


def find_blocks(model: EditableModel, layers: Sequence[Layer], traced: Trace, kept: Collection[str]) -> list[Block]:
    """Returns the blocks that have a layer and no other block, and without which the `kept` tensors remain."""
    layer_names = {layer.name for layer in layers}
    everything = model.needed_for(kept)
    blocks = []
    for node in everything:
        if operator(node) != "Add" or not traced.fixed.keys().isdisjoint(node.input):
            continue
        for shortcut in node.input:
            if traced.shapes[shortcut] != traced.shapes[node.output[0]]:
                continue
            remaining = {other.name for other in model.needed_for([*kept, shortcut], given=node.output)}
            branch = frozenset(other.name for other in everything) - remaining - {node.name}
            if branch & layer_names and any(reader.name in branch for reader in model.readers[shortcut]):
                blocks.append(Block(node.name, shortcut, branch))
                break
    return [block for block in blocks if not any(other.add in block.nodes for other in blocks)]


def without_blocks(model: EditableModel, blocks: Iterable[Block]) -> EditableModel:
    """Returns the model with an Identity in place of each block's Add, and of a ReLU that then follows another."""
    shortcuts = {block.add: block.shortcut for block in blocks}
    if not shortcuts:
        return model
    # The results of ReLUs, and the copies of them that stand for sums.
    rectified: set[str] = set()
    nodes = []
    for node in model.nodes:
        if node.name in shortcuts:
            node = _identity(node, shortcuts[node.name])
        elif operator(node) == "Relu" and node.input[0] in rectified:
            node = _identity(node, node.input[0])
        if operator(node) == "Relu" or (operator(node) == "Identity" and node.input[0] in rectified):
            rectified.add(node.output[0])
        nodes.append(node)
    return replace(model, nodes=replace(model, nodes=nodes).needed_for(model.outputs))


def _identity(node: onnx.NodeProto, source: str) -> onnx.NodeProto:
    return helper.make_node("Identity", [source], node.output, node.name)
