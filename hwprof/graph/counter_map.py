"""Matches the kernels that a runtime reports to our graph's nodes."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from hwprof.graph import ops
from hwprof.graph.graph import Graph, Node
from hwprof.graph.kernel import INPUT, OUTPUT, boundary_name

# Our writer and the runtimes name a node's parts by adding to its name.
_LAST_SUFFIX = re.compile(r"[#/._][^#/._]*$")
_SMALL = ("elementwise", "quantize")


class CounterMap:
    """Which of the runtime's kernels ran which of the graph's nodes.

    A layout conversion is charged to the kernel that needs it, or to the graph input or output that it converts.
    """

    def __init__(
        self, graph: Graph, launched: Sequence[Mapping[str, Any]], makers: Mapping[str, str] | None = None
    ) -> None:
        """`makers` leads from a file's tensors to its nodes, for runtimes that name a kernel after its result."""
        self._consumers = graph.consumers()
        self._owners = {
            name: node.name for node in reversed(graph.nodes) if node.inputs for name in (*node.sources, node.name)
        }
        aliases = {tensor: self._owners[maker] for tensor, maker in (makers or {}).items() if maker in self._owners}
        self._owners = aliases | self._owners
        self._leaders: dict[str, str] = {}
        charged = self._charge(graph, launched)
        reported = {name for name in charged if name} | set(self._leaders)
        self._absorb_depthwise(graph, reported)
        self._absorb_unreported(graph, reported)
        members = defaultdict(list)
        for name in [node.name for node in graph.without_dead_nodes().nodes if node.inputs]:
            members[self._leader(name)].append(name)
        counters = defaultdict(list)
        for index, owner in enumerate(charged):
            if owner:
                counters[self._leader(owner)].append(index)
        self.groups = [(tuple(members.get(key, [key])), counters.get(key, [])) for key in {**members, **counters}]

    def _charge(self, graph: Graph, launched: Sequence[Mapping[str, Any]]) -> list[str | None]:
        """For each of the runtime's kernels, the node or boundary that pays for it."""
        charged: list[str | None] = [None] * len(launched)
        flowing: set[int] = set()
        for index, kernel in enumerate(launched):
            if kernel["role"] != "input" and flowing.isdisjoint(kernel["inputs"]):
                continue  # It prepares weights, once, though under the name of the layer that reads them.
            flowing.add(index)
            feeders = [launched[source] for source in kernel["inputs"]]
            if kernel["role"] == "compute":
                names = [owner for name in kernel["names"] if (owner := self.owner(name))]
                # A node that is split over kernels stays with the first, and does not tie them together.
                names = [name for name in names if name not in self._leaders] or names[:1]
                for name in names:
                    self._join(name, names[0])
                charged[index] = names[0] if names else None
            elif kernel["role"] == "output":
                charged[index] = boundary_name(OUTPUT, self._output_name(graph, kernel["names"], feeders))
            elif kernel["role"] == "conversion" and feeders and feeders[0]["role"] == "input" and graph.inputs:
                tensor = next((t for t in graph.inputs if t.name in feeders[0]["names"]), graph.inputs[0])
                charged[index] = boundary_name(INPUT, tensor.name)
        self._charge_renamed(launched, charged)
        for index in reversed(range(len(launched))):
            for source in launched[index]["inputs"]:
                if charged[source] is None and launched[source]["role"] in ("compute", "conversion"):
                    charged[source] = charged[index]
        return charged

    def _output_name(self, graph: Graph, names: Sequence[str], feeders: Sequence[Mapping[str, Any]]) -> str:
        """Runtimes list the outputs in an order of their own, and leave some without a name."""
        outputs = {tensor.name for tensor in graph.outputs}
        owners = map(self.owner, [*names, *(name for feeder in feeders for name in feeder["names"])])
        return next((owner for owner in owners if owner and owner in outputs), graph.outputs[-1].name)

    def _charge_renamed(self, launched: Sequence[Mapping[str, Any]], charged: list[str | None]) -> None:
        """A kernel under a name of the runtime's own stands for the unnamed node that follows its input."""
        for index, kernel in enumerate(launched):
            if kernel["role"] == "compute" and charged[index] is None:
                readers = (
                    node for source in kernel["inputs"] for node in self._consumers.get(charged[source] or "", ())
                )
                unnamed = (node for node in readers if node.name not in self._leaders and node.layer.kind != "reshape")
                if node := next(unnamed, None):
                    node = self._unnamed_shuffle_after(node) or node
                    charged[index] = self._leaders[node.name] = node.name

    def _unnamed_shuffle_after(self, node: Node) -> Node | None:
        """A shuffle always needs a kernel, while the unnamed nodes before it may have been fused or done in place."""
        while not isinstance(node.op, ops.ChannelShuffle):
            readers = self._consumers[node.name]
            if len(readers) != 1 or readers[0].name in self._leaders:
                return None
            node = readers[0]
        return node

    def _absorb_depthwise(self, graph: Graph, reported: set[str]) -> None:
        """With AVX2, OpenVINO runs a large depthwise layer inside the 1×1 before it, and drops all its names."""
        for node in graph.nodes:
            if node.layer.kind == "pointwise":
                first = self._with_small_operators(node)
                readers = self._consumers[first[-1].name]
                if len(readers) == 1 and readers[0].layer.kind == "depthwise":
                    unnamed = [part.name for part in self._with_small_operators(readers[0])]
                    if reported.isdisjoint(unnamed) and any(part.name in reported for part in first):
                        reported.update(unnamed)
                        for name in unnamed:
                            self._join(name, first[-1].name)

    def _with_small_operators(self, node: Node) -> list[Node]:
        chain = [node]
        while len(readers := self._consumers[chain[-1].name]) == 1 and readers[0].layer.kind in _SMALL:
            chain.append(readers[0])
        return chain

    def _absorb_unreported(self, graph: Graph, reported: set[str]) -> None:
        """A layer or pad that the runtime does not name went into a later node; a small operator, into its source."""
        makers = {node.name: node for node in graph.nodes}
        for node in graph.nodes:
            if node.name in reported or not (node.layer.macs or isinstance(node.op, ops.Pad)):
                continue
            while node.name not in reported and len(readers := self._consumers[node.name]) == 1:
                reported.add(node.name)
                self._join(node.name, readers[0].name)
                node = readers[0]
        for node in graph.nodes:
            if node.name not in reported and node.layer.kind in (*_SMALL, "pool"):
                hosts = [t.name for t in node.inputs if t.name in reported and len(self._consumers[t.name]) == 1]
                if hosts := [name for name in hosts if makers[name].layer.kind != "reshape"]:
                    reported.add(node.name)
                    self._join(node.name, hosts[0])

    def owner(self, name: str) -> str | None:
        """The node that a runtime's name stands for."""
        while name not in self._owners:
            name, cut = _LAST_SUFFIX.subn("", name)
            if not cut:
                return None
        return self._owners[name]

    def _leader(self, name: str) -> str:
        while self._leaders.get(name, name) != name:
            name = self._leaders[name]
        return name

    def _join(self, name: str, other: str) -> None:
        self._leaders[self._leader(name)] = self._leader(other)
