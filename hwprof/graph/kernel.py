"""A kernel: the nodes that a runtime launches as one."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hwprof.graph.graph import Graph, Layer, Node, Tensor

INPUT = "input"
OUTPUT = "output"


class Kernel(NamedTuple):
    """`inputs` are the tensors that it reads from outside. `producer` and `consumer` are its neighbours' kinds.

    The conversion of a graph's input or output to the runtime's own layout is a kernel without nodes.
    """

    kind: str
    nodes: tuple[Node, ...]
    inputs: tuple[Tensor, ...]
    output: Tensor
    producer: str
    consumer: str

    @property
    def label(self) -> str:
        return "+".join(node.op.label for node in self.nodes) or self.kind.title()

    @property
    def head(self) -> Layer:
        return head_of(self.nodes).layer

    @property
    def macs(self) -> int:
        return sum(node.layer.macs for node in self.nodes)

    @property
    def parameters(self) -> int:
        return sum(node.layer.parameters for node in self.nodes)

    @property
    def name(self) -> str:
        """Unique within a graph."""
        return self.nodes[0].name if self.nodes else boundary_name(self.kind, self.output.name)


def boundary_name(kind: str, tensor: str) -> str:
    return f"<{kind} {tensor}>"


def head_of(nodes: Sequence[Node]) -> Node:
    """The node that gives a kernel its kind: the first with MACs, else the first that is more than a reshape."""
    for node in nodes:
        if node.layer.macs:
            return node
    return next((node for node in nodes if node.layer.kind not in ("reshape", "pad")), nodes[0])


def kernels_of(graph: Graph, groups: Iterable[Sequence[Node]]) -> list[Kernel]:
    """One kernel for each group of nodes, between those of the graph's inputs and outputs."""
    producers = {tensor.name: INPUT for tensor in graph.inputs}
    consumers = {tensor.name: OUTPUT for tensor in graph.outputs}
    parts = []
    for group in groups:
        kind = head_of(group).layer.kind
        inside = [node.name for node in group]
        inputs = tuple([tensor for node in group for tensor in node.inputs if tensor.name not in inside])
        parts.append((kind, tuple(group), inputs, group[-1].output))
        producers[inside[-1]] = kind
        for tensor in inputs:
            consumers.setdefault(tensor.name, kind)
    kernels = [Kernel(INPUT, (), (t,), t, INPUT, consumers.get(t.name, OUTPUT)) for t in graph.inputs]
    for kind, nodes, inputs, output in parts:
        producer = producers.get(inputs[0].name, INPUT)
        kernels.append(Kernel(kind, nodes, inputs, output, producer, consumers.get(output.name, OUTPUT)))
    kernels += [Kernel(OUTPUT, (), (t,), t, producers.get(t.name, INPUT), OUTPUT) for t in graph.outputs]
    return kernels
