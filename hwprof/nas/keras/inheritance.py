"""The weights that a child takes from its parent."""

from collections.abc import Hashable
from dataclasses import dataclass
from difflib import SequenceMatcher

from hwprof.graph.graph import Graph, Node
from hwprof.graph.weights import Weights


@dataclass(frozen=True)
class Inheritance:
    """Both are under the child's names. The nodes in `frozen` are not to be trained."""

    weights: Weights
    frozen: frozenset[str] = frozenset()


NOTHING = Inheritance({})


def inherit(child: Graph, parent: Graph, weights: Weights, freeze: bool = False) -> Inheritance:
    """Layers that have the same operator and sizes, in the same order, keep their weights, wherever they moved.

    Only those before the first change are frozen, since the others get new inputs. The last layer never is.
    """
    ours, theirs = ([node for node in graph.nodes if node.layer.weights] for graph in (child, parent))
    alike = SequenceMatcher(None, list(map(_layer, ours)), list(map(_layer, theirs)), autojunk=False)
    twins = {ours[i + k]: theirs[j + k] for i, j, size in alike.get_matching_blocks() for k in range(size)}
    taken = {
        node.weight_name(role): weights[twin.weight_name(role)]
        for node, twin in twins.items()
        for role in node.layer.weights
    }
    numbers: dict[Hashable, int] = {}
    lineage, before = _lineages(child, numbers), _lineages(parent, numbers)
    unchanged = (node.name for node, twin in twins.items() if lineage[node.name] == before[twin.name])
    return Inheritance(taken, frozenset(unchanged) - {ours[-1].name} if freeze else frozenset())


def _layer(node: Node) -> Hashable:
    return node.op, tuple(node.layer.weights.values())


def _lineages(graph: Graph, numbers: dict[Hashable, int]) -> dict[str, int]:
    """A number for each tensor, equal for tensors that the same operators make from the inputs."""
    lineage = {tensor.name: -1 - index for index, tensor in enumerate(graph.inputs)}
    for node in graph.nodes:
        made_by = node.op, tuple(lineage[tensor.name] for tensor in node.inputs)
        lineage[node.name] = numbers.setdefault(made_by, len(numbers))
    return lineage
