"""A kernel: the nodes that a runtime launches as one."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hwprof.graph.graph import ITEM_BYTES, Graph, Layer, Node, Tensor, from_fields
from hwprof.graph.ops.base import QUANTISED

# The kinds of the kernels that convert a graph's inputs and outputs.
INPUT = "input"
OUTPUT = "output"
# Ends the kind of a kernel that computes in 8 bits.
INT8 = "/int8"
# A CPU's runtime gives the results of these kinds a layout with the channels last or in blocks. A kernel that needs the
# other layout than that of its input pays for a conversion.
_BLOCKED_KINDS = frozenset(("conv", "pointwise", "depthwise", "grouped", "deconv"))
# These kinds work in either layout, and keep that of their inputs.
_KINDS_OF_ANY_LAYOUT = frozenset(
    ("elementwise", "pool", "concat", "resize", "pad", "slice", "shuffle", "depth_to_space", "quantize")
)
# A kernel's siblings are looked for among only so many readers of each of its inputs.
_MOST_SIBLINGS_PER_INPUT = 8


class Wiring(NamedTuple):
    """The kinds of all the kernels around one kernel.

    An element-wise kernel of several computed operands counts as "merge".

    Attributes:
        sources: Those that produce its inputs.
        readers: Those that read its result.
        siblings: Those that also read its inputs.
    """

    sources: tuple[str, ...] = ()
    readers: tuple[str, ...] = ()
    siblings: tuple[str, ...] = ()


class Kernel(NamedTuple):
    """The nodes that a runtime launches as one.

    The conversion of a graph's input or output to the runtime's own layout is a kernel without nodes.

    Attributes:
        kind: That of its head, or `INPUT` or `OUTPUT`. It ends in `INT8` if the kernel computes in 8 bits.
        nodes: Its nodes, in running order.
        inputs: The tensors that it reads from outside.
        output: Its result.
        producer: The kind of the kernel that produces its first input.
        consumer: The kind of the first kernel that reads its result, or `OUTPUT` if that leaves the graph.
        blocked_bytes: How many bytes of its inputs are in the layout of convolutions, and not in ONNX's plain one.
        origin: The kind of the kernel that computed its first input, if that was only reshaped or transposed since.
            Runtimes move activations up through such kernels. It is empty if there are none.
        shared_input: Whether other nodes read its first input too, which rules out some fusions and working in place.
        wiring: All of its neighbours, once `with_wiring` has added them.
    """

    kind: str
    nodes: tuple[Node, ...]
    inputs: tuple[Tensor, ...]
    output: Tensor
    producer: str
    consumer: str
    blocked_bytes: int = 0
    origin: str = ""
    shared_input: bool = False
    wiring: Wiring | None = None

    @property
    def label(self) -> str:
        """The name shown to users, like "Conv+Relu"."""
        return "+".join(node.op.label for node in self.nodes) or self.kind.title()

    @property
    def file_names(self) -> list[str]:
        """The names of its nodes in the user's file."""
        return list(dict.fromkeys(name for node in self.nodes for name in node.file_names))

    @property
    def head(self) -> Layer:
        """The layer that gives it its kind."""
        return head_of(self.nodes).layer

    @property
    def operator(self) -> str:
        """The name of its main operator. A depthwise convolution is unlike the others, and says so."""
        head = self.head
        return f"{head.op.label} (depthwise)" if head.kind == "depthwise" else head.op.label

    def module_in(self, modules: Mapping[str, str]) -> str:
        """Returns the module of its main operator, or else of any of its nodes, given those of the file's nodes."""
        names = (*head_of(self.nodes).file_names, *self.file_names) if modules else ()
        return next((modules[name] for name in names if name in modules), "")

    @property
    def macs(self) -> int:
        return sum(node.layer.macs for node in self.nodes)

    @property
    def parameters(self) -> int:
        return sum(node.layer.parameters for node in self.nodes)

    @property
    def name(self) -> str:
        """A name that is unique within its graph."""
        return self.nodes[0].name if self.nodes else boundary_name(self.kind, self.output.name)


def boundary_name(kind: str, tensor: str) -> str:
    """Returns the name of the kernel that converts one of a graph's inputs or outputs."""
    return f"<{kind} {tensor}>"


def head_of(nodes: Sequence[Node]) -> Node:
    """Returns the node that gives a kernel its kind: the first with MACs, else the first that is no reshape or pad."""
    for node in nodes:
        if node.layer.macs:
            return node
    return next((node for node in nodes if node.layer.kind not in ("reshape", "pad")), nodes[0])


def kernels_of(graph: Graph, groups: Iterable[Sequence[Node]], read_counts: Mapping[str, int]) -> list[Kernel]:
    """Returns one kernel for each group of nodes, between those of the graph's inputs and outputs.

    `read_counts` says how often each tensor is read.
    """
    # The kinds of the kernels that produce and that first read each tensor, without `INT8`.
    producers = {tensor.name: INPUT for tensor in graph.inputs}
    consumers = {tensor.name: OUTPUT for tensor in graph.outputs}
    blocked: dict[str, int] = {}  # The bytes of each tensor that is in the layout of convolutions.
    origins: dict[str, str] = {}  # For the result of each reshape or transpose, the kind that computed its values.
    parts = []
    for group in groups:
        first, last = group[0], group[-1]
        # A search calls this for every candidate, so the common cases avoid the calls.
        head = first if first.layer.macs or first is last else head_of(group)
        inputs = first.inputs if first is last else _outside_inputs(group)
        kind = head.layer.kind
        producers[last.name] = kind
        if kind in ("reshape", "transpose"):
            origins[last.name] = origins.get(inputs[0].name) or producers.get(inputs[0].name, INPUT)
        blocked_bytes = 0
        for tensor in inputs:
            consumers.setdefault(tensor.name, kind)
            blocked_bytes += blocked.get(tensor.name, 0)
        if kind in _BLOCKED_KINDS or (blocked_bytes and kind in _KINDS_OF_ANY_LAYOUT):
            blocked[last.name] = last.layer.elements * ITEM_BYTES[last.output.dtype]
        if head.inputs[0].dtype == QUANTISED:
            kind += INT8
        parts.append((kind, tuple(group), inputs, last.output, blocked_bytes))

    kernels = [_boundary(INPUT, tensor, INPUT, consumers.get(tensor.name, OUTPUT)) for tensor in graph.inputs]
    for kind, nodes, inputs, output, blocked_bytes in parts:
        source = inputs[0].name
        producer = producers.get(source, INPUT)
        consumer = consumers.get(output.name, OUTPUT)
        shared_input = read_counts[source] > 1
        fields = (
            kind,
            nodes,
            inputs,
            output,
            producer,
            consumer,
            blocked_bytes,
            origins.get(source, ""),
            shared_input,
            None,
        )
        kernels.append(from_fields(Kernel, fields))
    for tensor in graph.outputs:
        kernels.append(
            _boundary(OUTPUT, tensor, producers.get(tensor.name, INPUT), OUTPUT, blocked.get(tensor.name, 0))
        )
    return kernels


def _outside_inputs(group: Sequence[Node]) -> tuple[Tensor, ...]:
    """Returns the tensors that a group of nodes reads and does not produce."""
    inputs = group[0].inputs
    for node in group[1:]:
        # A later node with one operand reads a node of the group, or it would not be in it.
        if len(node.inputs) > 1:
            inside = [member.name for member in group]
            inputs += tuple([tensor for tensor in node.inputs if tensor.name not in inside])
    return inputs


def _boundary(kind: str, tensor: Tensor, producer: str, consumer: str, blocked_bytes: int = 0) -> Kernel:
    return Kernel(
        kind,
        nodes=(),
        inputs=(tensor,),
        output=tensor,
        producer=producer,
        consumer=consumer,
        blocked_bytes=blocked_bytes,
    )


def with_wiring(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Returns a graph's kernels with their `wiring`.

    It is apart from `kernels_of`, since it would slow a search and only some predictors read it.
    """
    operands = []  # For each kernel, the names of the computed tensors that it reads.
    producer_kinds = {}
    readers = defaultdict(list)  # For each tensor, the index and kind of each kernel that reads it.
    for index, kernel in enumerate(kernels):
        names = [] if kernel.kind == INPUT else [tensor.name for tensor in kernel.inputs if not tensor.constant]
        kind = kernel.kind.removesuffix(INT8)
        if kind == "elementwise" and len(names) > 1:
            kind = "merge"
        operands.append(names)
        if kernel.kind != OUTPUT:
            producer_kinds[kernel.output.name] = kind
        for name in names:
            readers[name].append((index, kind))

    wired = []
    for index, (kernel, names) in enumerate(zip(kernels, operands, strict=True)):
        sources = [producer_kinds.get(name, INPUT) for name in names]
        reader_kinds = [] if kernel.kind == OUTPUT else [kind for _, kind in readers[kernel.output.name]]
        siblings = [
            kind for name in names for other, kind in readers[name][:_MOST_SIBLINGS_PER_INPUT] if other != index
        ]
        wired.append(kernel._replace(wiring=Wiring(tuple(sources), tuple(reader_kinds), tuple(siblings))))
    return wired
