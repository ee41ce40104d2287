"""An immutable network: tensors and nodes in running order, without weight values."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import prod
from typing import NamedTuple

from hwprof.graph.ops import Op, Shape
from hwprof.graph.ops.base import QUANTISED, require

ITEM_BYTES = {
    "bool": 1, QUANTISED: 1, "int8": 1, "uint8": 1, "int16": 2, "uint16": 2, "float16": 2, "bfloat16": 2,
    "int32": 4, "uint32": 4, "float32": 4, "int64": 8, "uint64": 8, "float64": 8,
}  # fmt: skip


class Tensor(NamedTuple):
    name: str
    shape: Shape
    dtype: str = "float32"
    constant: bool = False

    @property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.elements * ITEM_BYTES[self.dtype]


@dataclass(frozen=True, eq=False)
class Layer:
    """An operator applied to given shapes, with its costs. `layer_of` shares equal ones, so hashing is by identity."""

    op: Op
    inputs: tuple[Shape, ...]
    output: Shape
    elements: int
    kind: str
    macs: int
    weights: dict[str, Shape]
    parameters: int

    @property
    def learned_parameters(self) -> int:
        """As papers count them: without batch norm's running statistics."""
        return self.parameters // 2 if "variance" in self.weights else self.parameters


@lru_cache(maxsize=1 << 16)
def layer_of(op: Op, inputs: tuple[Shape, ...]) -> Layer:
    output = op.output_shape(inputs)
    require(all(size >= 0 for size in output), f"the result would have shape {output}")
    weights = op.weight_shapes(inputs)
    parameters = sum(map(prod, weights.values()))
    return Layer(op, inputs, output, prod(output), op.kind(inputs), op.macs(inputs, output), weights, parameters)


class Node(NamedTuple):
    """`sources` names the nodes of the user's file that it stands for; `shares` names the owner of its weights."""

    name: str
    layer: Layer
    inputs: tuple[Tensor, ...]
    output: Tensor
    sources: tuple[str, ...] = ()
    shares: str | None = None

    @property
    def op(self) -> Op:
        return self.layer.op

    @property
    def file_names(self) -> tuple[str, ...]:
        return self.sources or (self.name,)

    def weight_name(self, role: str) -> str:
        return f"{self.shares or self.name}.{role}"


@dataclass(frozen=True)
class Graph:
    """`tied_parameters` are those that a file stores once, and that further nodes read again."""

    inputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Tensor, ...]
    tied_parameters: int = field(default=0, compare=False)

    @property
    def macs(self) -> int:
        return sum(node.layer.macs for node in self.nodes)

    @property
    def parameters(self) -> int:
        """Stored numbers, batch norm's running statistics included. Shared weights count once."""
        return sum(node.layer.parameters for node in self.nodes if node.shares is None)

    @property
    def learned_parameters(self) -> int:
        return sum(node.layer.learned_parameters for node in self.nodes if node.shares is None) - self.tied_parameters

    @property
    def activation_bytes(self) -> int:
        """Bytes that the nodes would write if none were fused."""
        return sum(node.output.bytes for node in self.nodes if node.inputs)

    @property
    def runs_in_int8(self) -> bool:
        return QUANTISED in [node.output.dtype for node in self.nodes]

    def consumers(self) -> dict[str, list[Node]]:
        """The nodes that read each tensor, by tensor name, once for every read."""
        readers = defaultdict(list)
        for node in self.nodes:
            for tensor in node.inputs:
                readers[tensor.name].append(node)
        return readers

    def part(self, chain: Sequence[Node]) -> "Graph":
        """A chain of this graph's nodes as a graph of its own."""
        inside = {node.name for node in chain}
        read = {tensor.name: tensor for node in chain for tensor in node.inputs if tensor.name not in inside}
        constants = [node for node in self.nodes if node.name in read and not node.inputs]
        nodes = (*constants, *(node._replace(shares=None) for node in chain))
        return Graph(tuple(tensor for tensor in read.values() if not tensor.constant), nodes, (chain[-1].output,))

    def ends(self) -> tuple[Tensor, ...]:
        """The results that no node reads."""
        consumers = self.consumers()
        return tuple(node.output for node in self.nodes if node.inputs and node.name not in consumers)

    def without_dead_nodes(self) -> "Graph":
        needed = {tensor.name for tensor in self.outputs}
        live = []
        for node in reversed(self.nodes):
            if node.output.name in needed:
                live.append(node)
                for tensor in node.inputs:
                    needed.add(tensor.name)
        return self if len(live) == len(self.nodes) else replace(self, nodes=tuple(reversed(live)))
