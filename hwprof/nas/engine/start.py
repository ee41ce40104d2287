"""Where a search starts."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import takewhile
from random import Random
from typing import Generic

from hwprof.budget import Budget
from hwprof.nas.limits import Cost, Costs
from hwprof.zoo.space import Candidate, Space

_DRAWS, _MOST_DRAWS = 200, 3000
_MOST_STARTS = 10


@dataclass(frozen=True)
class Starts(Generic[Candidate]):
    """`candidates` are feasible, and the first that the device can run is the one to take.

    `least` is of the network that came nearest to the limits.
    """

    candidates: list[Candidate]
    least: Cost


def find_starts(
    space: Space[Candidate],
    costs: Costs[Candidate],
    near_limit: bool,
    is_quick: Callable[[Candidate], bool],
    rng: Random,
    clock: Budget,
) -> Starts[Candidate]:
    """The space's own starts where one is feasible, else draws.

    `near_limit` asks for the largest that trains quickly enough for the budget. Otherwise it is the smallest.
    """
    sizes: dict[Candidate, float] = {}

    def feasible_of(candidates: Iterable[Candidate]) -> list[Candidate]:
        for candidate in takewhile(lambda _: clock.left > 0 or not sizes, candidates):
            sizes[candidate] = costs.of(candidate).size
        return [candidate for candidate in sizes if costs.of(candidate).allowed]

    feasible = feasible_of(space.starts()) or feasible_of(space.sample(rng) for _ in range(_DRAWS))
    smallest = min(sizes, key=sizes.__getitem__)
    for _ in range(_MOST_DRAWS):
        if feasible or clock.left <= 0:
            break
        # Random draws may all miss a tight limit that mutating the smallest can reach.
        cost = costs.of(child := space.mutate(smallest, rng))
        sizes[child], feasible = cost.size, [child] * cost.allowed
        smallest = min(child, smallest, key=sizes.__getitem__)
    feasible.sort(key=sizes.__getitem__)
    first = [candidate for candidate in feasible if near_limit and is_quick(candidate)][::-1]
    spread = first[:: len(first) // (_MOST_STARTS // 2) + 1]
    return Starts(list(dict.fromkeys([*spread, *feasible]))[:_MOST_STARTS], costs.of(smallest))
