"""The end of a model whose sizes depend on the data, such as a detector's selection of boxes.

The reader gives each such tensor the largest shape that it can have. All that follows from one is the *tail*, and the
rest the *body*. The body has a latency, and the tail only a bound.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from hwprof.errors import InputError
from hwprof.graph import ops
from hwprof.graph.graph import Graph, Node


@dataclass(frozen=True)
class Tail:
    """The most work that a tail can be.

    Attributes:
        operators: The names of the operators whose results have sizes that depend on the data.
        unknown: The names of its other operators of which hwprof knows only the shape.
        node_count: How many nodes it has.
        traffic_bytes: What they read and write.
        macs: Their multiply-accumulates.
        comparisons: How many pairs of boxes or values they compare.
    """

    operators: tuple[str, ...]
    unknown: tuple[str, ...]
    node_count: int
    traffic_bytes: int
    macs: int
    comparisons: int


def split_tail(graph: Graph, bounded: Mapping[str, int]) -> tuple[Graph, Tail | None]:
    """Returns a graph's body and its tail, or raises `InputError` if the tail is no small part of it.

    `bounded` has the nodes whose results have their largest shapes, each with its most comparisons.
    """
    if not bounded:
        return graph, None
    graph = graph.without_dead_nodes()
    # For each node of the tail, the node from which its sizes follow.
    causes: dict[str, Node] = {}
    for node in graph.nodes:
        earlier = [causes[tensor.name] for tensor in node.inputs if tensor.name in causes]
        if earlier or node.name in bounded:
            causes[node.name] = earlier[0] if earlier else node
    tail = [node for node in graph.nodes if node.name in causes]
    if not tail:
        return graph, None
    for node in tail:
        if node.layer.macs and (node.layer.parameters or any(tensor.constant for tensor in node.inputs)):
            raise _no_latency(causes[node.name], f"and so does the work of node {node.file_names[0]!r} after it")

    leaving = [*graph.outputs, *(tensor for node in tail for tensor in node.inputs)]
    computed = {node.name for node in graph.nodes if node.inputs} - causes.keys()
    outputs = tuple(dict.fromkeys(tensor for tensor in leaving if tensor.name in computed))
    body = replace(graph, outputs=outputs).without_dead_nodes()
    if not body.macs:
        raise _no_latency(tail[0], "and no layer comes before it")
    return body, Tail(
        operators=tuple(dict.fromkeys(node.op.label for node in tail if node.name in bounded)),
        unknown=tuple(
            node.op.label for node in tail if node.layer.kind.startswith("onnx:") and node.name not in bounded
        ),
        node_count=len(tail),
        traffic_bytes=sum(map(_traffic_bytes, tail)),
        macs=sum(node.layer.macs for node in tail),
        comparisons=sum(bounded.get(node.name, 0) for node in tail),
    )


def _traffic_bytes(node: Node) -> int:
    if isinstance(node.op, ops.Reshape):
        return 0
    # No node reads more of an operand than it has, and a slice or a gather no more than it writes.
    picks = isinstance(node.op, ops.Slice | ops.Gather | ops.GatherND | ops.GatherElements)
    return node.output.bytes + (node.output.bytes if picks else sum(tensor.bytes for tensor in node.inputs))


def _no_latency(cause: Node, reason: str) -> InputError:
    return InputError(
        f"The size of the result of node {cause.file_names[0]!r} ({cause.op.label}) depends on the data, {reason}. "
        "Such a model has no one latency, and is not supported. Export its parts of fixed size apart, or `measure` it."
    )
