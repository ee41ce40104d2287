"""Runs of blocks that are cut from published architectures, and brought to other sizes."""

from collections import Counter
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from random import Random
from typing import NamedTuple

from hwprof.errors import ShapeError
from hwprof.graph.graph import Graph, Node
from hwprof.graph.rescale import large_prime_factors, rescale, with_factor_replaced
from hwprof.profiler.collect.sampling.draws import batch_size, log_uniform, nearest_multiple, weighted_choice
from hwprof.zoo.published import published_graphs, published_names

# The groups of architectures, with their weights.
_GROUPS = {"classic": 14, "mobile": 14, "vision": 32, "dense": 9, "text": 9, "prefill": 7, "token": 8, "speech": 7}
_FEWEST_NODES = 24
_MOST_NODES = 200
# A cut moves by up to this many nodes, to where the fewest tensors cross it.
_CUT_REACH = 16
_RESIZED_SHARE = 0.75
_WIDENED_SHARE = 0.5
# A prime factor up to this one is that of an image's side, as 7 is of 224. A larger one is a number of tokens.
_LARGEST_FACTOR_OF_A_SIDE = 13
_FACTORS_OF_SIDES = (3, 4, 4, 5, 6, 8, 8, 8, 9, 10, 12, 16)
_FEWEST_TOKENS = 8
_MOST_TOKENS = 1200


class _Outline(NamedTuple):
    """What is needed to cut a graph.

    Attributes:
        nodes: Its nodes, without the constants.
        crossing: For each place between them, from before the first to after the last, how many tensors cross it.
        novelty: For each node, one over the number of nodes that have the same layer.
    """

    graph: Graph
    nodes: list[Node]
    crossing: list[int]
    novelty: list[float]


def random_excerpt(rng: Random) -> Graph:
    """Returns a run of blocks from a random published architecture, mostly at another size or width."""
    group = weighted_choice(rng, _GROUPS)
    outline = rng.choice(_outlines(group, rng.choice(published_names()[group])))
    length = round(log_uniform(rng, _FEWEST_NODES, _MOST_NODES))
    # A block that is repeated twelve times teaches no more than a stem that stands once.
    (middle,) = rng.choices(range(len(outline.nodes)), outline.novelty)
    start = _best_cut(outline, min(middle - length // 2, len(outline.nodes) - length))
    stop = _best_cut(outline, start + max(length, _CUT_REACH + 1))
    return _varied(_between(outline, start, stop), rng)


@lru_cache(maxsize=256)
def _outlines(group: str, name: str) -> list[_Outline]:
    return [_outline(graph) for graph in published_graphs(group, name)]


def _outline(graph: Graph) -> _Outline:
    nodes = [node for node in graph.nodes if node.inputs]
    last_reads = {tensor.name: index for index, node in enumerate(nodes) for tensor in node.inputs}
    changes = [0] * (len(nodes) + 1)
    for index, node in enumerate(nodes):
        changes[index + 1] += 1
        changes[last_reads.get(node.name, index) + 1] -= 1
    crossing = list(accumulate(changes))
    # A cut before an element-wise node could part it from the layer into which it is fused.
    for index, node in enumerate(nodes[1:], 1):
        if node.layer.kind == "elementwise":
            crossing[index] += 1
    repeats = Counter(node.layer for node in nodes)
    return _Outline(graph, nodes, crossing, novelty=[1 / repeats[node.layer] for node in nodes])


def _best_cut(outline: _Outline, near: int) -> int:
    near = min(max(near, 0), len(outline.nodes))
    places = range(max(near - _CUT_REACH, 0), min(near + _CUT_REACH, len(outline.nodes)) + 1)
    return min(places, key=lambda place: (outline.crossing[place], abs(place - near)))


def _between(outline: _Outline, start: int, stop: int) -> Graph:
    """Returns the nodes between two cuts as a graph. Its outputs are the results that the rest would read."""
    nodes = outline.nodes[start:stop] or outline.nodes
    read_later = {tensor for node in outline.nodes[stop:] for tensor in node.inputs} | set(outline.graph.outputs)
    part = outline.graph.part(nodes)
    return Graph(part.inputs, part.nodes, outputs=tuple(node.output for node in nodes if node.output in read_later))


def _varied(graph: Graph, rng: Random) -> Graph:
    """Changes the sizes, the width and the batch, each only if every node still fits."""
    if rng.random() < _RESIZED_SHARE:
        for prime in large_prime_factors(graph):
            with suppress(ShapeError):
                graph = with_factor_replaced(graph, prime, _replacement(prime, rng))
    width = rng.choice((0.5, 0.75, 1.25, 1.5, 2)) if rng.random() < _WIDENED_SHARE else 1
    batch = batch_size(rng)
    if (width, batch) == (1, 1):
        return graph
    rescaled = rescale(graph, batch, resized=lambda size: size, width=width)
    return rescaled if _computed_count(rescaled) == _computed_count(graph) else graph


def _replacement(prime: int, rng: Random) -> int:
    if prime <= _LARGEST_FACTOR_OF_A_SIDE:
        return rng.choice(_FACTORS_OF_SIDES)
    tokens = log_uniform(rng, max(prime / 6, _FEWEST_TOKENS), min(prime * 8, max(_MOST_TOKENS, prime)))
    return nearest_multiple(tokens, rng.choice((1, 16, 32)))


def _computed_count(graph: Graph) -> int:
    return sum(1 for node in graph.nodes if node.inputs)
