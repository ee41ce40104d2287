"""Lazy and plain greedy, on weighted coverage, which is submodular."""

from random import Random

import pytest
from support import TableEvaluator

from hwprof.nas.limits import Cost
from hwprof.nas.strategies import STRATEGIES
from hwprof.nas.strategies.problem import Problem
from hwprof.zoo.space import Element

ELEMENTS = [Element(position, choice) for position in range(32) for choice in range(1, 7)]


class Coverage:
    def __init__(self, seed):
        rng = Random(seed)
        self.worth = [rng.randint(1, 1000) for _ in range(400)]
        self.covers = {element: set(rng.sample(range(400), rng.randint(3, 30))) for element in ELEMENTS}
        self.prices = {element: [rng.randint(1, 10) for _ in range(3)] for element in ELEMENTS}

    def starts(self):
        return [frozenset()]

    def elements(self):
        return ELEMENTS

    def grown(self, candidate, element):
        return candidate | {element}

    def energy(self, candidate):
        return -sum(self.worth[item] for item in set().union(*map(self.covers.get, candidate)))

    def cost(self, candidate):
        costs = [10 + sum(self.prices[element][kind] for element in candidate) for kind in range(3)]
        return Cost(candidate, *costs, max(costs) / 80, max(costs) <= 80)


def grow(strategy, seed, steps=10**9, width=1):
    space = Coverage(seed)
    problem = Problem(space, TableEvaluator(space.energy, steps, space.cost, width), Random(0))
    best = STRATEGIES[strategy].run(problem, None)
    return best, problem.growths, len(problem.judge.history()), space


@pytest.mark.parametrize("seed", range(2))
def test_lazy_greedy_chooses_the_same_blocks_with_under_half_the_evaluations(seed):
    (best, runs, count, space), (plain_best, plain_runs, plain_count, _) = grow("rcas", seed), grow("greedy", seed)
    assert (best, runs) == (plain_best, plain_runs) == grow("rcas", seed, width=8)[:2]
    assert count <= plain_count / 2
    ends = [run.steps[-1][1] for run in runs]
    assert (len(set(ends)), best) == (4, min(ends, key=space.energy))
    assert all(space.cost(end).allowed and len({element.position for element in end}) == len(end) for end in ends)


def test_the_uniform_run_is_textbook_greedy():
    _, runs, _, space = grow("rcas", 0)
    chosen = frozenset()
    while fitting := [
        chosen | {element}
        for element in ELEMENTS
        if element.position not in {taken.position for taken in chosen} and space.cost(chosen | {element}).allowed
    ]:
        chosen = min(fitting, key=space.energy)
    assert (runs[1].ratio, runs[1].steps[-1][1]) == ("uniform", chosen)


@pytest.mark.parametrize(("steps", "complete"), [(6, False), (60, True)])
def test_a_short_budget_still_grows_and_returns_its_best_so_far(steps, complete):
    best, runs, count, space = grow("rcas", 0, steps)
    assert (count <= steps, len(best) > 2, runs[0].complete) == (True, True, complete)
    assert space.cost(best).allowed
