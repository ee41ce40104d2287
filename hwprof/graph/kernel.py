"""A kernel: the nodes that a runtime launches as one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from hwprof.graph.graph import Graph, Layer, Node, Tensor
from hwprof.graph.ops.base import QUANTISED

INPUT = "input"
OUTPUT = "output"
INT8 = "/int8"
_MOST_WIRED = 8


class Wiring(NamedTuple):
    """The kinds of all the kernels that make a kernel's inputs, that read its result, and that also read its inputs.

    An element-wise kernel of several computed operands counts as "merge".
    """

    sources: tuple[str, ...] = ()
    readers: tuple[str, ...] = ()
    siblings: tuple[str, ...] = ()


class Kernel(NamedTuple):
    """`inputs` are the tensors that it reads from outside. `producer` and `consumer` are its neighbours' kinds.

    `kind` ends in `INT8` if it computes in 8 bits.
    The conversion of a graph's input or output to the runtime's own layout is a kernel without nodes.
    """

    kind: str
    nodes: tuple[Node, ...]
    inputs: tuple[Tensor, ...]
    output: Tensor
    producer: str
    consumer: str
    wiring: Wiring | None = None

    @property
    def label(self) -> str:
        return "+".join(node.op.label for node in self.nodes) or self.kind.title()

    @property
    def file_names(self) -> list[str]:
        """The names of its nodes in the user's file."""
        return list(dict.fromkeys(name for node in self.nodes for name in node.file_names))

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
        first, last = group[0], group[-1]
        head = first if first.layer.macs or first is last else head_of(group)
        kind = head.layer.kind
        inputs = first.inputs
        for earlier, node in pairwise(group):
            if len(node.inputs) > 1 or node.inputs[0].name != earlier.name:
                inside = [member.name for member in group]
                inputs += tuple(tensor for tensor in node.inputs if tensor.name not in inside)
        parts.append((kind + INT8 if head.inputs[0].dtype == QUANTISED else kind, tuple(group), inputs, last.output))
        producers[last.name] = kind
        for tensor in inputs:
            consumers.setdefault(tensor.name, kind)
    kernels = [Kernel(INPUT, (), (t,), t, INPUT, consumers.get(t.name, OUTPUT)) for t in graph.inputs]
    for kind, nodes, inputs, output in parts:
        producer = producers.get(inputs[0].name, INPUT)
        kernels.append(Kernel(kind, nodes, inputs, output, producer, consumers.get(output.name, OUTPUT)))
    kernels += [Kernel(OUTPUT, (), (t,), t, producers.get(t.name, INPUT), OUTPUT) for t in graph.outputs]
    return kernels


def with_wiring(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Apart from `kernels_of`, since it would slow a search and only some predictors read it."""
    reads = [[] if k.kind == INPUT else [t.name for t in k.inputs if not t.constant] for k in kernels]
    kinds = [kernel.kind.removesuffix(INT8) for kernel in kernels]
    kinds = [
        "merge" if kind == "elementwise" and len(read) > 1 else kind for kind, read in zip(kinds, reads, strict=True)
    ]
    makers = {k.output.name: kind for k, kind in zip(kernels, kinds, strict=True) if k.kind != OUTPUT}
    readers = defaultdict(list)
    for index, read in enumerate(reads):
        for name in read:
            readers[name].append(index)

    def wiring(index: int, kernel: Kernel) -> Wiring:
        after = [] if kernel.kind == OUTPUT else readers[kernel.output.name]
        beside = [other for name in reads[index] for other in readers[name][:_MOST_WIRED] if other != index]
        sources = tuple(makers.get(name, INPUT) for name in reads[index])
        return Wiring(sources, tuple(kinds[other] for other in after), tuple(kinds[other] for other in beside))

    return [kernel._replace(wiring=wiring(index, kernel)) for index, kernel in enumerate(kernels)]
