"""Lazy and plain greedy, on weighted coverage, which is submodular. `benchmarks/greedy.py` uses it too."""

from random import Random
from typing import NamedTuple

import pytest
from support import TableEvaluator

from hwprof.nas.limits import Cost
from hwprof.nas.strategies import STRATEGIES
from hwprof.nas.strategies.problem import Problem
from hwprof.zoo.space import Element

ELEMENTS = [Element(position, choice) for position in range(32) for choice in range(1, 7)]
ITEMS = 400
# On each of the three costs: latency, MACs and parameters.
LIMIT = 80


class Coverage:
    """A space whose candidates are sets of elements. Each element covers some items, and each item has a worth."""

    def __init__(self, seed):
        rng = Random(seed)
        self.worth = [rng.randint(1, 1000) for _ in range(ITEMS)]
        self.covers = {element: set(rng.sample(range(ITEMS), rng.randint(3, 30))) for element in ELEMENTS}
        self.costs = {element: [rng.randint(1, 10) for _ in range(3)] for element in ELEMENTS}

    def starts(self):
        return [frozenset()]

    def elements(self):
        return ELEMENTS

    def grown(self, candidate, element):
        return candidate | {element}

    def energy(self, candidate):
        return -sum(self.worth[item] for item in set().union(*map(self.covers.get, candidate)))

    def cost(self, candidate):
        latency_ms, macs, parameters = (10 + sum(self.costs[element][i] for element in candidate) for i in range(3))
        largest = max(latency_ms, macs, parameters)
        return Cost(candidate, latency_ms, macs, parameters, load=largest / LIMIT, allowed=largest <= LIMIT)


class Grown(NamedTuple):
    best: frozenset
    runs: list
    evaluations: int
    space: Coverage


def grow(strategy, seed, steps=10**9, width=1):
    space = Coverage(seed)
    problem = Problem(space, TableEvaluator(space.energy, steps, space.cost, width), Random(0))
    best = STRATEGIES[strategy].run(problem, None)
    return Grown(best, problem.growths, len(problem.evaluator.history()), space)


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_lazy_greedy_chooses_the_same_blocks_with_under_half_the_evaluations(seed):
    lazy = grow("rcas", seed)
    plain = grow("greedy", seed)
    parallel = grow("rcas", seed, width=8)
    assert lazy.best == plain.best == parallel.best
    assert lazy.runs == plain.runs == parallel.runs
    assert lazy.evaluations <= plain.evaluations / 2
    ends = [run.steps[-1].candidate for run in lazy.runs]
    assert len(set(ends)) == 4
    assert lazy.best == min(ends, key=lazy.space.energy)
    for end in ends:
        assert lazy.space.cost(end).allowed
        assert len({element.position for element in end}) == len(end)


def test_the_uniform_run_is_textbook_greedy():
    grown = grow("rcas", 0)
    chosen = frozenset()
    while True:
        filled = {element.position for element in chosen}
        children = [chosen | {element} for element in ELEMENTS if element.position not in filled]
        fitting = [child for child in children if grown.space.cost(child).allowed]
        if not fitting:
            break
        chosen = min(fitting, key=grown.space.energy)
    assert grown.runs[1].ratio == "uniform"
    assert grown.runs[1].steps[-1].candidate == chosen


@pytest.mark.parametrize(("steps", "complete"), [(6, False), (60, True)])
def test_a_short_budget_still_grows_and_returns_its_best_so_far(steps, complete):
    grown = grow("rcas", 0, steps)
    assert grown.evaluations <= steps
    assert len(grown.best) > 2
    assert grown.runs[0].complete == complete
    assert grown.space.cost(grown.best).allowed
