"""Finds the weights that a child network inherits from its parent.

Every task does so in the same way. It lists the parts of both networks in running order, each with a signature, and
`match_parts` pairs the equal ones. `pass_on` then renames the parent's weights. A task chooses only what a part is:
a layer for stereo towers, as `inherit` has it, and a whole block for classifiers.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal

from hwprof.graph.graph import Graph
from hwprof.graph.weights import Weights


@dataclass(frozen=True)
class Inheritance:
    """The weights that a network starts from, and the nodes that are not to be trained, both by the child's names."""

    weights: Weights
    frozen: frozenset[str] = frozenset()


NO_INHERITANCE = Inheritance({})


def match_parts(
    *, parent: Mapping[str, Hashable], child: Mapping[str, Hashable], ties: Literal["parent", "child"]
) -> dict[str, str]:
    """Pairs the parts that have equal signatures and the same order in both networks, wherever they have moved.

    The longest runs of equal parts are paired first.

    Args:
        parent: The signature of each of the parent's parts, by its name, in running order.
        child: The same for the child.
        ties: Of equally long runs, the one that begins first in this network is paired.

    Returns:
        The child's name for each of the parent's parts that it keeps.
    """
    if ties == "parent":
        return dict(_aligned_names(parent, child))
    return {parent_name: child_name for child_name, parent_name in _aligned_names(child, parent)}


def pass_on(weights: Weights, matches: Mapping[str, str]) -> Weights:
    """Returns the parent's weights of the matched parts, in the parent's order but under the child's names.

    A weight's name is that of its part, a dot, and the rest.
    """
    return {
        child_part + name.removeprefix(parent_part): values
        for name, values in weights.items()
        for parent_part, child_part in matches.items()
        if name.startswith(f"{parent_part}.")
    }


def inherit(child: Graph, parent: Graph, weights: Weights, freeze: bool = False) -> Inheritance:
    """Returns what a child inherits layer by layer: those of the same operator and sizes keep the parent's `weights`.

    With `freeze`, the layers before the first change are frozen; the others get new inputs. The last layer never is.
    """
    child_layers = _layer_signatures(child)
    matches = match_parts(parent=_layer_signatures(parent), child=child_layers, ties="child")
    inherited = pass_on(weights, matches)
    if not freeze:
        return Inheritance(inherited)
    numbers: dict[Hashable, int] = {}
    child_lineages = _lineages(child, numbers)
    parent_lineages = _lineages(parent, numbers)
    unchanged = frozenset(
        child_name
        for parent_name, child_name in matches.items()
        if child_lineages[child_name] == parent_lineages[parent_name]
    )
    last_layer = list(child_layers)[-1]
    return Inheritance(inherited, unchanged - {last_layer})


def _aligned_names(first: Mapping[str, Hashable], second: Mapping[str, Hashable]) -> list[tuple[str, str]]:
    """Returns pairs of names whose signatures are equal. Ties go to the run that begins earliest in `first`."""
    first_names = list(first)
    second_names = list(second)
    matcher = SequenceMatcher(None, list(first.values()), list(second.values()), autojunk=False)
    return [
        (first_names[first_start + offset], second_names[second_start + offset])
        for first_start, second_start, length in matcher.get_matching_blocks()
        for offset in range(length)
    ]


def _layer_signatures(graph: Graph) -> dict[str, Hashable]:
    """Returns the operator and the weights' shapes of each node that has weights."""
    return {node.name: (node.op, tuple(node.layer.weights.values())) for node in graph.nodes if node.layer.weights}


def _lineages(graph: Graph, numbers: dict[Hashable, int]) -> dict[str, int]:
    """Returns a number for each tensor, equal for tensors that the same operators make from the inputs.

    `numbers` has those that are given out so far. Graphs that are to be compared must share it.
    """
    lineages = {tensor.name: -1 - index for index, tensor in enumerate(graph.inputs)}
    for node in graph.nodes:
        made_by = node.op, tuple(lineages[tensor.name] for tensor in node.inputs)
        lineages[node.name] = numbers.setdefault(made_by, len(numbers))
    return lineages
