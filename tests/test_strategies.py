"""The contract that every strategy keeps, and the evaluator that feeds them."""

import math
from random import Random

import pytest

from hwprof.budget import Budget
from hwprof.nas.evaluation import Evaluator, Trial, pareto_front
from hwprof.nas.stereo.genotype import Genotype
from hwprof.nas.stereo.space import StereoSpace
from hwprof.nas.strategies import STRATEGIES, Problem, late_acceptance


class Line:
    def mutate(self, candidate, rng):
        return candidate + rng.choice((-1, 1))


def problem(energy, steps, seed=0):
    asked = []

    def counted(candidate, ceiling):
        asked.append(candidate)
        return energy(candidate)

    return Problem(Line(), counted, lambda: len(asked) / steps, Random(seed)), asked


@pytest.mark.parametrize("strategy", STRATEGIES.values(), ids=STRATEGIES)
def test_a_strategy_finds_the_best_feasible_candidate_within_its_budget(strategy):
    bowl, asked = problem(lambda x: None if x > 12 else 1 + (x - 15) ** 2, 400)
    assert strategy(bowl, 0) == 12
    assert len(asked) <= 401


@pytest.mark.parametrize("strategy", STRATEGIES.values(), ids=STRATEGIES)
def test_a_strategy_escapes_a_local_minimum(strategy):
    ridge = {0: 30, 1: 10, 2: 11, 3: 1}.get
    assert sum(strategy(problem(ridge, 200, seed)[0], 0) == 3 for seed in range(20)) >= 8


def test_late_acceptance_stops_when_idle():
    flat, asked = problem(lambda x: 1, 10**6)
    late_acceptance(flat, 0)
    assert len(asked) == 101


def test_the_evaluator_trains_a_network_once_and_never_a_hopeless_one():
    trained = []
    space = StereoSpace((10, 10), 4)
    evaluator = Evaluator(
        space,
        lambda graph: graph.macs / 1e6,
        lambda g: trained.append(g) or 0.5,
        lambda graph: graph.macs < 2e7,
        Budget(60),
    )
    small, passive, large = map(Genotype.parse, ("valid9x32 bn", "valid9x32 bn bn", "valid9x64 same13x64"))
    assert evaluator.energy(small, 1) is None
    assert evaluator.energy(large, math.inf) is None
    assert evaluator.energy(small, math.inf) == evaluator.energy(passive, 0) == 2 * space.to_graph(small).macs / 1e6
    assert (trained, evaluator.over_limit) == ([small], 1)


def test_the_front_is_exactly_the_undominated_trials():
    rng = Random(0)
    trials = [Trial(index, rng.random(), rng.random()) for index in range(100)]
    beaten = {a for a in trials for b in trials if b.latency_ms < a.latency_ms and b.accuracy > a.accuracy}
    assert set(pareto_front(trials)) == set(trials) - beaten
