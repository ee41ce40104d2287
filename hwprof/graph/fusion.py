"""Fusion: which nodes a runtime merges into one kernel, learnt from what the runtime reports."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

from hwprof.graph import ops
from hwprof.graph.graph import Graph, Node
from hwprof.graph.kernel import Kernel, kernels_of

_CONVOLUTIONS = ("conv", "pointwise", "depthwise", "grouped")
_HOSTS = (*_CONVOLUTIONS, "deconv", "dense", "projection", "elementwise")
_POST_OPS = ("activation", "affine")
_RECTIFIERS = ("Relu", "Clip")


@dataclass(frozen=True)
class FusionRules:
    """`observed` says, under the key "host>follower", whether a kernel takes in the only reader of its result.

    Where the runtime was never seen to decide, activations and per-channel scales join a convolution, dense layer
    or element-wise kernel, as they do in nearly every runtime that fuses at all.
    """

    observed: Mapping[str, bool] = field(default_factory=dict)
    drops_dead_nodes: bool = True

    def allows(self, host: str, follower: str) -> bool:
        specific, *_ = rules = _rules(host, follower)
        # That a convolution takes in ReLU says nothing of a function that was never seen, such as Sin.
        if self.observed and len(rules) > 1 and specific not in self.observed and not follower.endswith(_RECTIFIERS):
            return False
        for rule in rules:
            if rule in self.observed:
                return self.observed[rule]
        if self.observed and not any(self.observed.values()):
            return False
        return follower == "quantize" or (host.partition("+")[0] in _HOSTS and follower.startswith(_POST_OPS))

    @cached_property
    def _allows(self) -> Callable[[str, str], bool]:
        return cache(self.allows)

    def kernels(self, graph: Graph) -> list[Kernel]:
        reads = _reads(graph)
        if self.drops_dead_nodes and not reads.keys() >= {node.name for node in graph.nodes}:
            graph = graph.without_dead_nodes()
            reads = _reads(graph)
        allows = self._allows
        return kernels_of(graph, _group(graph, reads, lambda host, follower, producer, node: allows(host, follower)))


def learn_fusion(reports: Iterable[tuple[Graph, Sequence[Sequence[str]]]]) -> FusionRules:
    """Takes the majority over graphs, each given with the node names of every kernel that the runtime launched."""
    votes: Counter[str] = Counter()
    for graph, groups in reports:
        _vote(votes, graph, {name: index for index, names in enumerate(groups) for name in names})
    return FusionRules({pair: margin > 0 for pair, margin in sorted(votes.items())})


def _vote(votes: Counter[str], graph: Graph, launched_in: Mapping[str, int]) -> None:
    def follow_report(host: str, follower: str, producer: str, node: Node) -> bool:
        kernel = launched_in.get(node.name, -1)
        together = kernel == launched_in.get(producer)
        # An addition that joined its other operand says nothing against this one.
        if together or all(kernel != launched_in.get(tensor.name) for tensor in node.inputs):
            votes.update(dict.fromkeys(_rules(host, follower), 1 if together else -1))
        return together

    _group(graph, _reads(graph), follow_report)


@cache
def _rules(host: str, follower: str) -> tuple[str, ...]:
    """The rules that speak of a pair, the most specific first. Convolutions take in some functions and not others."""
    role, _, function = follower.partition(":")
    general = f"{host}>{role}"
    return (f"convolution>{function}", general) if function and host in _CONVOLUTIONS else (general,)


def _reads(graph: Graph) -> Counter[str]:
    return Counter([tensor.name for node in graph.nodes for tensor in node.inputs] + [t.name for t in graph.outputs])


def _role(node: Node) -> str:
    """For element-wise nodes, pads and pools, of which runtimes merge some sorts and not others."""
    op = node.layer.op
    if isinstance(op, ops.Activation):
        return "activation:" + op.function
    if isinstance(op, ops.BatchNorm):
        return "affine"
    if isinstance(op, ops.Binary):
        first, second = node.inputs
        if first.constant or second.constant:
            return "affine"
        return "merge" if op.function == "Add" and first.shape == second.shape else "gate"
    if isinstance(op, ops.Pad) and (op.mode != "constant" or op.value):
        return "border"
    if isinstance(op, ops.Pool) and op.function == "Max" and op.kernel == op.stride == (2, 2):
        return "halving"
    return node.layer.kind


def _group(graph: Graph, reads: Counter[str], joins: Callable[[str, str, str, Node], bool]) -> list[list[Node]]:
    """Grows chains of nodes. `joins` gets the chain's state, the node's role, the chain's last name and the node."""
    groups: list[list[Node]] = []
    chains: dict[str, tuple[str, list[Node]]] = {}
    for node in graph.nodes:
        name, layer, inputs, _, _, _ = node
        if not inputs:
            continue
        kind = layer.kind
        role = _role(node) if kind in ("elementwise", "pad", "pool") else kind
        for tensor in inputs:
            chain = chains.get(tensor.name)
            if chain and joins(chain[0], role, tensor.name, node):
                state, group = chain
                if layer.macs:
                    state = role
                elif role in ("merge", "quantize", "softmax") and role not in state:
                    state += "+" + role
                group.append(node)
                break
        else:
            state, group = kind if kind == "elementwise" else role, [node]
            groups.append(group)
        if reads[name] == 1:
            chains[name] = (state, group)
    return groups
