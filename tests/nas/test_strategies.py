"""The contract that every strategy keeps, the temperatures, the front, and inherited weights."""

import math
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
from support import TableEvaluator

from hwprof.graph.weights import random_weights
from hwprof.nas.keras.inheritance import inherit
from hwprof.nas.limits import Cost
from hwprof.nas.objectives import ENERGIES, pareto_front
from hwprof.nas.strategies import SCENARIOS, STRATEGIES
from hwprof.nas.strategies.problem import Problem
from hwprof.nas.strategies.temperatures import schedule
from hwprof.nas.strategies.walks import late_acceptance
from hwprof.zoo.stereo.genotype import Genotype
from hwprof.zoo.stereo.network import tower_graph
from hwprof.zoo.stereo.paper_space import PaperSpace


class Line:
    """A space of whole numbers, each of which has the two next to it as neighbours."""

    def sample(self, rng):
        return rng.randrange(20)

    def mutate(self, candidate, rng):
        return candidate + rng.choice((-1, 1))

    def traits(self, candidate):
        return range(candidate)


def problem(energy, steps, seed=0, width=1):
    def cost(x):
        return Cost(key=x, latency_ms=1 + abs(x), macs=0, parameters=0, load=0, allowed=True)

    return Problem(Line(), TableEvaluator(energy, steps, cost, width, counts_repeats=True), Random(seed))


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("name", [*SCENARIOS, "guided"])
def test_a_strategy_finds_the_best_feasible_candidate_within_its_budget(name, width):
    bowl = problem(lambda x: None if x > 12 else 1 + (x - 15) ** 2, 400, width=width)
    assert STRATEGIES[name].run(bowl, 0) == 12
    assert len(bowl.evaluator.asked) <= 400 + width


@pytest.mark.parametrize("name", [*SCENARIOS, "guided"])
def test_a_strategy_escapes_a_local_minimum(name):
    ridge = {0: 30, 1: 10, 2: 11, 3: 1}.get
    assert sum(STRATEGIES[name].run(problem(ridge, 200, seed), 0) == 3 for seed in range(20)) >= 8


def test_late_acceptance_stops_when_idle():
    flat = problem(lambda x: 1, 10**6)
    late_acceptance(flat, 0)
    assert len(flat.evaluator.asked) == 101


@pytest.mark.parametrize("scale", [1e-4, 1, 1e9])
def test_the_hottest_temperature_accepts_98_percent_and_the_coldest_hardly_a_rise(scale):
    changes = scale * np.random.default_rng(0).normal(0.5, 1, 200)

    def accepted(temperature, among=changes):
        return np.exp(-among.clip(0) / temperature).mean()

    highest, lowest = schedule(changes.tolist(), 200)
    assert accepted(highest / 1.6) < 0.98 <= accepted(highest)
    assert accepted(lowest, changes[changes > 0]) <= 0.05 < accepted(lowest * 1.6, changes[changes > 0])
    assert lowest < schedule(changes.tolist(), 20)[0] < highest / 5


def test_the_papers_energies_are_cost_over_accuracy():
    half, useless = (SimpleNamespace(latency_ms=3, macs=10, accuracy=accuracy) for accuracy in (0.5, 0))
    assert [energy(half) for energy in ENERGIES.values()] == [0.5, 6, 40]
    assert [energy(useless) for energy in ENERGIES.values()] == [1, math.inf, math.inf]


def test_the_front_is_exactly_the_undominated_networks():
    rng = Random(0)
    nets = [SimpleNamespace(latency_ms=rng.random(), accuracy=rng.random()) for _ in range(100)]
    kept = [a for a in nets if not any(b.latency_ms < a.latency_ms and b.accuracy > a.accuracy for b in nets)]
    assert pareto_front(nets) == sorted(kept, key=lambda network: network.latency_ms)


def test_a_child_inherits_unchanged_layers_wherever_they_moved_and_freezes_only_the_prefix():
    texts = "valid3x32 bn valid5x32 valid7x64", "valid3x32 bn same3x32 valid5x32 valid7x64"
    parent, child = (tower_graph(Genotype.parse(text)) for text in texts)
    weights = random_weights(parent)
    taken = inherit(child, parent, weights, freeze=True)
    origin = {name: key for name, values in taken.weights.items() for key in weights if weights[key] is values}
    assert {name[:2]: key[:2] for name, key in origin.items()} == {"a0": "a0", "a1": "a1", "a3": "a2", "a4": "a3"}
    assert taken.frozen == {"a0", "a1"}
    assert inherit(child, parent, weights).frozen == set()


def test_inherited_weights_always_fit_and_leave_something_to_train():
    space = PaperSpace((8, 8))
    rng = Random(0)
    for _ in range(100):
        genotype = space.sample(rng)
        parent = tower_graph(genotype)
        child = tower_graph(space.mutate(genotype, rng))
        parent_shapes, child_shapes = [
            {node.weight_name(role): shape for node in graph.nodes for role, shape in node.layer.weights.items()}
            for graph in (parent, child)
        ]
        taken = inherit(child, parent, parent_shapes, freeze=True)
        assert taken.weights.items() <= child_shapes.items()
        assert taken.frozen < {node.name for node in child.nodes if node.layer.weights}
