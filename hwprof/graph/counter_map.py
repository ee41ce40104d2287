"""Matches the kernels that a runtime reports to our graph's nodes."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

from hwprof.graph import ops
from hwprof.graph.graph import Graph, Node
from hwprof.graph.kernel import INPUT, OUTPUT, boundary_name

# One kernel as a worker reports it: its `names`, its `role`, and its `inputs` as indices of other kernels. One
# whose name may be of no use also has the `operator` that it stands for, with the `shape` of its result.
_Launched = Mapping[str, Any]

# Our writer and the runtimes name a node's parts by adding to its name.
_LAST_SUFFIX = re.compile(r"[#/._][^#/._]*$")
_SMALL_KINDS = ("elementwise", "quantize")


class CounterMap:
    """Which of the runtime's kernels ran which of the graph's nodes.

    A layout conversion is charged to the kernel that needs it, or to the graph input or output that it converts.

    Attributes:
        groups: One pair for each set of nodes that ran together: their names (or one `boundary_name`), and the indices
            of the runtime's kernels that are charged to them. Nodes that the runtime never launched have no indices.
    """

    def __init__(self, graph: Graph, launched: Sequence[_Launched], producers: Mapping[str, str] | None = None) -> None:
        """Matches the runtime's kernels, `launched` in running order, to the graph.

        `producers` leads from a file's tensors to its nodes, for runtimes that name a kernel after its result.
        """
        self._graph = graph
        self._consumers = graph.consumers()
        self._owners = _owners_by_name(graph, producers or {})
        # A union-find forest over node names. Nodes that ran together have the same leader.
        self._leaders: dict[str, str] = {}

        charged = self._charge(launched)
        reported = {name for name in charged if name} | set(self._leaders)
        self._absorb_depthwise(reported)
        self._absorb_into_readers(reported)
        self._absorb_into_sources(reported)
        self.groups = self._groups(charged)

    def owner(self, name: str) -> str | None:
        """Returns the node that a runtime's name stands for, if there is one."""
        while name not in self._owners:
            name, suffixes_cut = _LAST_SUFFIX.subn("", name)
            if not suffixes_cut:
                return None
        return self._owners[name]

    def _groups(self, charged: Sequence[str | None]) -> list[tuple[tuple[str, ...], list[int]]]:
        members = defaultdict(list)
        for node in self._graph.without_dead_nodes().nodes:
            if node.inputs:
                members[self._leader(node.name)].append(node.name)
        indices = defaultdict(list)
        for index, name in enumerate(charged):
            if name:
                indices[self._leader(name)].append(index)
        leaders = dict.fromkeys([*members, *indices])
        return [(tuple(members.get(leader, [leader])), indices.get(leader, [])) for leader in leaders]

    def _charge(self, launched: Sequence[_Launched]) -> list[str | None]:
        """Returns for each of the runtime's kernels the node or boundary to which its time belongs."""
        charged = self._charge_by_name(launched)
        self._charge_by_operator(launched, charged)
        self._charge_renamed(launched, charged)
        # What is left goes to the kernel that reads it.
        for index in reversed(range(len(launched))):
            for source in launched[index]["inputs"]:
                if charged[source] is None and launched[source]["role"] in ("compute", "conversion"):
                    charged[source] = charged[index]
        return charged

    def _charge_by_name(self, launched: Sequence[_Launched]) -> list[str | None]:
        charged: list[str | None] = [None] * len(launched)
        fed_by_inputs: set[int] = set()
        for index, kernel in enumerate(launched):
            role = kernel["role"]
            if role != "input" and fed_by_inputs.isdisjoint(kernel["inputs"]):
                continue  # It prepares weights, once, though under the name of the layer that reads them.
            fed_by_inputs.add(index)
            sources = [launched[source] for source in kernel["inputs"]]
            if role == "compute":
                charged[index] = self._join_named_nodes(kernel)
            elif role == "output":
                converted = [launched[index] for source in sources for index in source["inputs"]]
                before = converted if sources and sources[0]["role"] == "conversion" else []
                charged[index] = boundary_name(OUTPUT, self._output_name([kernel, *sources, *before]))
            elif role == "conversion" and sources and sources[0]["role"] == "input" and self._graph.inputs:
                charged[index] = boundary_name(INPUT, self._input_name(sources[0]))
        return charged

    def _join_named_nodes(self, kernel: _Launched) -> str | None:
        """Joins the nodes that a kernel names, and returns the first of them."""
        named = [owner for owner in map(self.owner, kernel["names"]) if owner]
        if not named:
            return None
        # A node that is split over kernels stays with the first, and does not tie them together.
        nodes = [name for name in named if name not in self._leaders] or named[:1]
        for name in nodes:
            self._join(name, nodes[0])
        return nodes[0]

    def _input_name(self, kernel: _Launched) -> str:
        """Returns the graph input that a kernel names, or else the first."""
        names = [tensor.name for tensor in self._graph.inputs]
        return next((name for name in names if name in kernel["names"]), names[0])

    def _output_name(self, kernels: Sequence[_Launched]) -> str:
        """Returns the first graph output that these kernels name, or else the last.

        Runtimes list the outputs in an order of their own, and leave some without a name.
        """
        outputs = {tensor.name for tensor in self._graph.outputs}
        owners = (self.owner(name) for kernel in kernels for name in kernel["names"])
        return next((owner for owner in owners if owner and owner in outputs), self._graph.outputs[-1].name)

    def _charge_by_operator(self, launched: Sequence[_Launched], charged: list[str | None]) -> None:
        """Charges a kernel that tells its operator to the first such node of its size that no kernel has named.

        That is for a kernel with a made-up name, or with the name of an earlier one, which OpenVINO gives to some.
        """
        # The nodes that wait for a kernel, last first, by operator and by the elements of that kernel's result.
        waiting = defaultdict(list)
        for node in reversed(self._graph.nodes):
            if node.name not in self._leaders:
                operator = "Dense" if isinstance(node.op, ops.Dense) else node.op.label
                waiting[operator, node.output.elements].append(node.name)
                # Each direction of a recurrent layer may be a kernel of its own.
                if isinstance(node.op, ops.Recurrent) and node.op.directions == 2:
                    waiting[operator, node.output.elements // 2] += [node.name, node.name]
        earlier: set[str | None] = {None}
        for index, kernel in enumerate(launched):
            names = waiting[kernel.get("operator", ""), prod(kernel.get("shape", ()))]
            if names and charged[index] in earlier:
                charged[index] = name = names.pop()
                self._leaders[name] = name
            earlier.add(charged[index])

    def _charge_renamed(self, launched: Sequence[_Launched], charged: list[str | None]) -> None:
        """Charges a kernel with a name that the runtime made up to the unnamed node that follows its input."""
        for index, kernel in enumerate(launched):
            if kernel["role"] != "compute" or charged[index] is not None:
                continue
            readers = (node for source in kernel["inputs"] for node in self._consumers.get(charged[source] or "", ()))
            unnamed = (node for node in readers if node.name not in self._leaders and node.layer.kind != "reshape")
            if node := next(unnamed, None):
                node = self._unnamed_shuffle_after(node) or node
                self._leaders[node.name] = node.name
                charged[index] = node.name

    def _unnamed_shuffle_after(self, node: Node) -> Node | None:
        """Returns the channel shuffle that a run of unnamed nodes leads to, if it does.

        A shuffle always needs a kernel, while the nodes before it may have been fused or done in place.
        """
        while not isinstance(node.op, ops.ChannelShuffle):
            reader = self._only_reader(node)
            if reader is None or reader.name in self._leaders:
                return None
            node = reader
        return node

    def _absorb_depthwise(self, reported: set[str]) -> None:
        """Joins an unnamed depthwise layer to the pointwise one before it.

        With AVX2, OpenVINO runs a large depthwise layer inside the 1×1 before it, and drops all its names.
        """
        for node in self._graph.nodes:
            if node.layer.kind != "pointwise":
                continue
            pointwise = self._with_small_operators(node)
            reader = self._only_reader(pointwise[-1])
            if reader is None or reader.layer.kind != "depthwise":
                continue
            depthwise = [part.name for part in self._with_small_operators(reader)]
            if reported.isdisjoint(depthwise) and any(part.name in reported for part in pointwise):
                reported.update(depthwise)
                for name in depthwise:
                    self._join(name, pointwise[-1].name)

    def _with_small_operators(self, node: Node) -> list[Node]:
        """Returns a node, and the chain of element-wise and rounding nodes that follows it."""
        chain = [node]
        while (reader := self._only_reader(chain[-1])) and reader.layer.kind in _SMALL_KINDS:
            chain.append(reader)
        return chain

    def _absorb_into_readers(self, reported: set[str]) -> None:
        """Joins a layer or pad that the runtime does not name to the next node that it does name."""
        for node in self._graph.nodes:
            if not (node.layer.macs or isinstance(node.op, ops.Pad)):
                continue
            while node.name not in reported and (reader := self._only_reader(node)):
                reported.add(node.name)
                self._join(node.name, reader.name)
                node = reader

    def _absorb_into_sources(self, reported: set[str]) -> None:
        """Joins a small operator or pool that the runtime does not name to the node whose result it alone reads."""
        producers = {node.name: node for node in self._graph.nodes}
        for node in self._graph.nodes:
            if node.name in reported or node.layer.kind not in (*_SMALL_KINDS, "pool"):
                continue
            sources = [producers[tensor.name] for tensor in node.inputs if tensor.name in reported]
            hosts = [source for source in sources if self._only_reader(source) and source.layer.kind != "reshape"]
            if hosts:
                reported.add(node.name)
                self._join(node.name, hosts[0].name)

    def _only_reader(self, node: Node) -> Node | None:
        readers = self._consumers[node.name]
        return readers[0] if len(readers) == 1 else None

    def _leader(self, name: str) -> str:
        while self._leaders.get(name, name) != name:
            name = self._leaders[name]
        return name

    def _join(self, name: str, other: str) -> None:
        self._leaders[self._leader(name)] = self._leader(other)


def _owners_by_name(graph: Graph, producers: Mapping[str, str]) -> dict[str, str]:
    """Returns the graph's node for each name that a runtime may use. If several have a name, the first owns it."""
    by_node_name = {}
    for node in reversed(graph.nodes):
        if node.inputs:
            for name in (*node.sources, node.name):
                by_node_name[name] = node.name
    by_tensor_name = {tensor: by_node_name[name] for tensor, name in producers.items() if name in by_node_name}
    return by_tensor_name | by_node_name
