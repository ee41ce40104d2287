"""Finds the nodes behind the names that converters and runtimes give their layers."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from hwprof.graph.graph import Graph, Node
from hwprof.importers.reports.base import ReportedLayer

# OpenVINO names a convolution so once it has folded a batch norm into it.
_FOLDED = re.compile(r"Multiply_(\d+)")

# Takes a name from a report, and returns the name of the graph's node that it belongs to, or None.
Owner = Callable[[str], str | None]


def with_node_names(layers: Sequence[ReportedLayer], graph: Graph, owner: Owner) -> list[ReportedLayer]:
    """Returns the layers with the names of the graph's nodes, as far as those can be found."""
    renamed = []
    for layer in layers:
        branches = [[name if owner(name) else _longer_name(name, graph) for name in names] for names in layer.branches]
        renamed.append(replace(layer, branches=branches))
    return _with_folded_convolutions(renamed, graph, owner)


def _with_folded_convolutions(layers: Sequence[ReportedLayer], graph: Graph, owner: Owner) -> list[ReportedLayer]:
    """Matches the convolutions that OpenVINO renamed to the nodes with MACs that no layer names.

    If the two counts differ, those layers cannot be told apart, and become "opaque".
    """
    numbers = {}
    for index, layer in enumerate(layers):
        match = _FOLDED.fullmatch(layer.branches[0][0]) if layer.multiplies else None
        if match and not owner(match[0]):
            numbers[index] = int(match[1])
    named = {owner(name) for layer in layers for names in layer.branches for name in names}
    unnamed = [node.name for node in _depth_first(graph) if node.layer.macs and node.name not in named]
    matched = list(layers)
    # The numbers rise in the order in which OpenVINO walks the graph.
    for rank, index in enumerate(sorted(numbers, key=lambda index: numbers[index])):
        if len(unnamed) == len(numbers):
            matched[index] = replace(layers[index], branches=[[unnamed[rank]]])
        else:
            matched[index] = replace(layers[index], role="opaque")
    return matched


def _longer_name(name: str, graph: Graph) -> str:
    """Returns the node with the most MACs whose name extends this one, or else the name itself.

    A converter may have split the layer `fc` into `fc_0` and `fc_1`.
    """
    parts = [node for node in graph.nodes if node.name.startswith((name + "_", name + "/"))] if name else []
    return max(parts, key=lambda node: node.layer.macs).name if parts else name


def _depth_first(graph: Graph) -> list[Node]:
    """Returns each node after the ones that it reads, taking its inputs in order."""
    waiting = {node.name: node for node in graph.nodes}
    order = []
    stack = [tensor.name for tensor in reversed(graph.outputs)]
    while stack:
        node = waiting.get(stack[-1])
        if node is None:
            stack.pop()
        elif unvisited := [tensor.name for tensor in node.inputs if tensor.name in waiting]:
            stack.append(unvisited[0])
        else:
            del waiting[stack.pop()]
            order.append(node)
    return order
