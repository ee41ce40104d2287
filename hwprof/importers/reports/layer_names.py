"""Finds the nodes behind the names that converters and runtimes give their layers."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from hwprof.graph.graph import Graph, Node
from hwprof.importers.reports.base import ReportedLayer

# OpenVINO names a convolution so once it has folded a batch norm into it.
_FOLDED = re.compile(r"Multiply_(\d+)")

Owner = Callable[[str], str | None]


def with_node_names(layers: Sequence[ReportedLayer], graph: Graph, owner: Owner) -> list[ReportedLayer]:
    """Folded convolutions that cannot be told apart become "opaque"."""
    layers = [
        replace(
            layer, branches=[[n if owner(n) else _longer_name(n, graph) for n in names] for names in layer.branches]
        )
        for layer in layers
    ]
    numbers = {
        index: int(match[1])
        for index, layer in enumerate(layers)
        if layer.multiplies and (match := _FOLDED.fullmatch(layer.branches[0][0])) and not owner(match[0])
    }
    named = {owner(name) for layer in layers for names in layer.branches for name in names}
    candidates = [node.name for node in _depth_first(graph) if node.layer.macs and node.name not in named]
    # The numbers rise in the order in which OpenVINO walks the graph.
    for place, index in enumerate(sorted(numbers, key=numbers.__getitem__)):
        layer, is_certain = layers[index], len(candidates) == len(numbers)
        layers[index] = replace(layer, branches=[[candidates[place]]]) if is_certain else replace(layer, role="opaque")
    return layers


def _longer_name(name: str, graph: Graph) -> str:
    """A converter may have split the layer `fc` into `fc_0` and `fc_1`."""
    parts = [node for node in graph.nodes if node.name.startswith((name + "_", name + "/"))] if name else []
    return max(parts, key=lambda node: node.layer.macs).name if parts else name


def _depth_first(graph: Graph) -> list[Node]:
    """Each node after the ones that it reads, its first input's first."""
    waiting, order = {node.name: node for node in graph.nodes}, []
    stack = [tensor.name for tensor in reversed(graph.outputs)]
    while stack:
        node = waiting.get(stack[-1])
        unvisited = [tensor.name for tensor in node.inputs if tensor.name in waiting] if node else []
        if unvisited:
            stack.append(unvisited[0])
        elif waiting.pop(stack.pop(), None) and node:
            order.append(node)
    return order
