"""The first stage of successive halving: short trainings of many candidates, most of them just under the limits."""

import math
from collections.abc import Callable, Hashable

from hwprof.nas.limits import Cost
from hwprof.nas.strategies.guided import guided
from hwprof.nas.strategies.problem import Problem, Proposal
from hwprof.zoo.space import Candidate, Space

# The most of the budget that goes to the space's starts.
_STARTS_BUDGET_SHARE = 0.35
# A start that costs more than this many times its family's smallest would do better in a costlier family.
_LARGEST_FAMILY_RATIO = 2.5
# Later candidates take at least this share of what the largest start does. Short trainings flatter smaller networks.
_NEAR_LIMIT_SHARE = 0.6


def screen(problem: Problem[Candidate], start: Candidate) -> Candidate:
    """Tries one start of each family, and then what `guided` finds promising near the limits.

    The families that end far below the limits give the front its fast end. The engine trains the leaders on.
    """
    evaluator = problem.evaluator
    problem.energy(start)
    waiting = one_of_each_family(problem.space, evaluator.cost, problem.favours_size)
    while waiting and evaluator.progress() < _STARTS_BUDGET_SHARE:
        del waiting[: len(evaluator.energies(Proposal(candidate) for candidate in waiting))]
    trained = [candidate for candidate, energy in evaluator.history().items() if energy < math.inf]
    largest_load = max((evaluator.cost(candidate).load for candidate in trained), default=0)
    return guided(problem, start, least_load=_NEAR_LIMIT_SHARE * largest_load if problem.favours_size else 0)


def one_of_each_family(
    space: Space[Candidate], cost: Callable[[Candidate], Cost], favours_size: bool
) -> list[Candidate]:
    """Returns for each family a large start that meets the limits, the largest first.

    Unless the energy `favours_size`, it returns the smallest ones, and those first.
    """
    fitting = [start for start in space.starts() if cost(start).allowed]
    smallest: dict[Hashable, Candidate] = {}
    largest: dict[Hashable, Candidate] = {}
    for start in sorted(fitting, key=lambda start: cost(start).size):
        family = space.family(start)
        if cost(start).size <= _LARGEST_FAMILY_RATIO * cost(smallest.setdefault(family, start)).size:
            largest[family] = start
    if not favours_size:
        return list(smallest.values())
    return sorted(largest.values(), key=lambda start: -cost(start).size)
