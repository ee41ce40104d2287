"""Where a search starts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Generic

from hwprof.nas.evaluation import Costs
from hwprof.nas.space import Candidate, Space

_DRAWS, _MOST_DRAWS = 200, 3000
_MOST_STARTS = 10


@dataclass(frozen=True)
class Starts(Generic[Candidate]):
    """`candidates` are feasible, and the first that the device can run is the one to take."""

    candidates: list[Candidate]
    fastest_ms: float


def find_starts(
    space: Space[Candidate], costs: Costs, near_limit: bool, is_quick: Callable[[Candidate], bool], rng: Random
) -> Starts[Candidate]:
    """The space's own starts where one is feasible, else draws.

    `near_limit` asks for the slowest that trains quickly enough for the budget. Otherwise it is the fastest.
    """
    latencies: dict[Candidate, float] = {}

    def feasible_of(candidates: Sequence[Candidate]) -> list[Candidate]:
        graphs = {candidate: space.to_graph(candidate) for candidate in candidates}
        latencies.update({candidate: costs.latency_ms(graph) for candidate, graph in graphs.items()})
        return [candidate for candidate, graph in graphs.items() if costs.allow(graph)]

    feasible = feasible_of(space.starts()) or feasible_of([space.sample(rng) for _ in range(_DRAWS)])
    fastest = min(latencies, key=latencies.__getitem__)
    for _ in range(0 if feasible else _MOST_DRAWS):
        # Random draws may all miss a tight limit that mutating the fastest can reach.
        if feasible := feasible_of([child := space.mutate(fastest, rng)]):
            break
        fastest = min(child, fastest, key=latencies.__getitem__)
    feasible.sort(key=latencies.__getitem__)
    first = [candidate for candidate in feasible if near_limit and is_quick(candidate)][::-1]
    spread = first[:: len(first) // (_MOST_STARTS // 2) + 1]
    return Starts(list(dict.fromkeys([*spread, *feasible]))[:_MOST_STARTS], min(latencies.values()))
