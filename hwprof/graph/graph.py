"""An immutable network: tensors and nodes in running order, without weight values."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import prod
from typing import NamedTuple

from hwprof.graph.ops import Op, Shape
from hwprof.graph.ops.base import QUANTISED, require

# The size of one element of each data type that hwprof supports.
ITEM_BYTES = {
    **dict.fromkeys(("bool", QUANTISED, "int8", "uint8"), 1),
    **dict.fromkeys(("int16", "uint16", "float16", "bfloat16"), 2),
    **dict.fromkeys(("int32", "uint32", "float32"), 4),
    **dict.fromkeys(("int64", "uint64", "float64"), 8),
}

# Makes a named tuple from its class and all of its fields, in half the time of its constructor. It is for the code that
# a search runs for every node of every candidate.
from_fields = tuple.__new__


class Tensor(NamedTuple):
    """An input of a graph, or the result of the node with the same name.

    A `constant` one is stored in the model. `values` is for an input of a user's file that is a setting, such as a
    sample rate: one number for all of its elements, or one for each.
    """

    name: str
    shape: Shape
    dtype: str = "float32"
    constant: bool = False
    values: tuple[float, ...] = ()

    @property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.elements * ITEM_BYTES[self.dtype]


@dataclass(frozen=True, eq=False)
class Layer:
    """An operator applied to given shapes, with its costs. `layer_of` shares equal ones, so hashing is by identity.

    Attributes:
        op: The operator.
        inputs: The shapes of its operands.
        output: The shape of its result.
        elements: The number of elements in its result.
        kind: The operator's kind for these shapes.
        macs: Its multiply-accumulates.
        weights: The shapes of its stored arrays, by role.
        parameters: The number of elements in those arrays.
        role: Its name in fusion rules, if it has one operand. With more, that depends on which of them are stored.
    """

    op: Op
    inputs: tuple[Shape, ...]
    output: Shape
    elements: int
    kind: str
    macs: int
    weights: dict[str, Shape]
    parameters: int
    role: str | None

    @property
    def learned_parameters(self) -> int:
        """The parameters as papers count them: without batch norm's running statistics."""
        return self.parameters // 2 if "variance" in self.weights else self.parameters


@lru_cache(maxsize=1 << 16)
def layer_of(op: Op, inputs: tuple[Shape, ...]) -> Layer:
    """Returns the layer for an operator and the shapes of its inputs, or raises `ShapeError` if they do not fit."""
    output = op.output_shape(inputs)
    require(all(size >= 0 for size in output), f"the result would have shape {output}")
    weights = op.weight_shapes(inputs)
    kind = op.kind(inputs)
    return Layer(
        op=op,
        inputs=inputs,
        output=output,
        elements=prod(output),
        kind=kind,
        macs=op.macs(inputs, output),
        weights=weights,
        parameters=sum(map(prod, weights.values())),
        role=(op.fusion_role(()) or kind) if len(inputs) == 1 else None,
    )


class Node(NamedTuple):
    """One use of a layer in a graph.

    Attributes:
        name: Unique within the graph, and also the name of its result.
        layer: Its operator, shapes and costs.
        inputs: Its operands, without the operator's weights. Only a `Constant` has none.
        output: Its one result.
        sources: The names of the nodes in the user's file that it stands for.
        shares: The name of the node whose weights it uses, if they are not its own.
    """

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
        """The names by which the user knows it."""
        return self.sources or (self.name,)

    def weight_name(self, role: str) -> str:
        """Returns the name of one of its stored arrays, in `Weights` and in the ONNX files that hwprof writes."""
        return f"{self.shares or self.name}.{role}"


@dataclass(frozen=True)
class Graph:
    """A network with fixed shapes, and without the values of its weights.

    Attributes:
        inputs: The tensors that a caller feeds.
        nodes: In running order.
        outputs: The tensors that a caller gets.
        unstored_parameters: The nodes' parameters that a file does not store for them: those that it computes, and
            those that an earlier node reads too.
    """

    inputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Tensor, ...]
    unstored_parameters: int = field(default=0, compare=False)

    @property
    def macs(self) -> int:
        return sum(node.layer.macs for node in self.nodes)

    @property
    def parameters(self) -> int:
        """The stored numbers, batch norm's running statistics included. Shared weights count once."""
        return sum(node.layer.parameters for node in self.nodes if node.shares is None)

    @property
    def learned_parameters(self) -> int:
        """The parameters as papers count them: without running statistics, and with tied weights counted once."""
        of_nodes = sum(node.layer.learned_parameters for node in self.nodes if node.shares is None)
        return of_nodes - self.unstored_parameters

    @property
    def activation_bytes(self) -> int:
        """The bytes that the nodes would write if none were fused."""
        return sum(node.output.bytes for node in self.nodes if node.inputs)

    @property
    def runs_in_int8(self) -> bool:
        """Whether any activation is rounded to 8 bits, so that the layers which read it are int8 kernels.

        This holds after static and after dynamic quantisation. It does not hold if only the weights are quantised,
        since they are then expanded to floats before use. `onnx_io.quantisers.has_quantisers` asks a similar
        question of a file, and lists the cases in which the two answers differ.
        """
        return QUANTISED in [node.output.dtype for node in self.nodes]

    def consumers(self) -> dict[str, list[Node]]:
        """Returns the nodes that read each tensor, by tensor name, once for every read."""
        readers = defaultdict(list)
        for node in self.nodes:
            for tensor in node.inputs:
                readers[tensor.name].append(node)
        return readers

    def read_counts(self) -> Counter[str]:
        """Counts how often each tensor is read. Being an output of the graph counts as one read."""
        names = [tensor.name for node in self.nodes for tensor in node.inputs]
        return Counter(names + [tensor.name for tensor in self.outputs])

    def part(self, chain: Sequence[Node]) -> "Graph":
        """Returns a chain of this graph's nodes as a graph of its own."""
        inside = {node.name for node in chain}
        operands = {tensor.name: tensor for node in chain for tensor in node.inputs if tensor.name not in inside}
        constants = [node for node in self.nodes if node.name in operands and not node.inputs]
        with_own_weights = [node._replace(shares=None) for node in chain]
        return Graph(
            inputs=tuple(tensor for tensor in operands.values() if not tensor.constant),
            nodes=(*constants, *with_own_weights),
            outputs=(chain[-1].output,),
        )

    def ends(self) -> tuple[Tensor, ...]:
        """Returns the results that no node reads."""
        consumers = self.consumers()
        return tuple(node.output for node in self.nodes if node.inputs and node.name not in consumers)

    def without_dead_nodes(self) -> "Graph":
        """Returns the graph without the nodes whose results reach no output. That is this very object if all do."""
        needed = {tensor.name for tensor in self.outputs}
        live = []
        for node in reversed(self.nodes):
            if node.output.name in needed:
                live.append(node)
                for tensor in node.inputs:
                    needed.add(tensor.name)
        return self if len(live) == len(self.nodes) else replace(self, nodes=tuple(reversed(live)))
