"""Finds the candidates that a search may start from."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from random import Random
from typing import Generic

from hwprof.budget import Budget
from hwprof.nas.limits import Cost, Costs
from hwprof.zoo.space import Candidate, Space

# Where none of the space's starts meets the limits: the random candidates to try, and then the mutations.
_DRAWS = 200
_MOST_MUTATIONS = 3000
_MOST_STARTS = 10
_MOST_LARGE_STARTS = _MOST_STARTS // 2


@dataclass(frozen=True)
class Starts(Generic[Candidate]):
    """The candidates that a search may start from.

    Attributes:
        candidates: All meet the limits. The search takes the first that the device can run.
        nearest: The cost of the smallest network found. Where none meets the limits, that one came nearest.
    """

    candidates: list[Candidate]
    nearest: Cost


def find_starts(
    space: Space[Candidate],
    costs: Costs[Candidate],
    *,
    near_limit: bool,
    is_quick: Callable[[Candidate], bool],
    rng: Random,
    clock: Budget,
) -> Starts[Candidate]:
    """Returns those of the space's starts that meet the limits or, if none does, random candidates that do.

    With `near_limit`, the first is the largest that `is_quick` enough to train within the budget. Otherwise it is the
    smallest.
    """
    sizes: dict[Candidate, float] = {}

    def feasible_after_trying(candidates: Iterable[Candidate]) -> list[Candidate]:
        for candidate in candidates:
            if clock.left <= 0 and sizes:
                break
            sizes[candidate] = costs.of(candidate).size
        return [candidate for candidate in sizes if costs.of(candidate).allowed]

    feasible = feasible_after_trying(space.starts())
    if not feasible:
        feasible = feasible_after_trying(space.sample(rng) for _ in range(_DRAWS))
    smallest = min(sizes, key=sizes.__getitem__)
    # Random draws may all miss a tight limit that mutating the smallest can reach.
    for _ in range(_MOST_MUTATIONS):
        if feasible or clock.left <= 0:
            break
        child = space.mutate(smallest, rng)
        cost = costs.of(child)
        sizes[child] = cost.size
        if cost.allowed:
            feasible = [child]
        smallest = min(child, smallest, key=sizes.__getitem__)

    feasible.sort(key=sizes.__getitem__)
    large = _spread_from_largest([candidate for candidate in feasible if is_quick(candidate)]) if near_limit else []
    candidates = list(dict.fromkeys([*large, *feasible]))
    # A device may refuse whole families. The space's first is its plainest, so its refusal is the one to end on.
    smallest_of_family = {space.family(candidate): candidate for candidate in reversed(feasible)}
    order = list(sizes)
    fallbacks = sorted(smallest_of_family.values(), key=order.index, reverse=True)
    candidates = list(dict.fromkeys([*candidates[:_MOST_STARTS], *fallbacks]))
    return Starts(candidates, nearest=costs.of(smallest))


def _spread_from_largest(smallest_first: list[Candidate]) -> list[Candidate]:
    """Returns the largest and a few evenly spaced smaller ones, in case the device refuses the larger."""
    largest_first = smallest_first[::-1]
    stride = len(largest_first) // _MOST_LARGE_STARTS + 1
    return largest_first[::stride]
