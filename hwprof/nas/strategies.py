"""Search strategies. They see candidates and energies, and know nothing of tasks or devices."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Any, Generic, NamedTuple

from hwprof.nas.space import Candidate, Space
from hwprof.nas.temperatures import schedule

_HISTORY = 5
_FEWEST_STEPS, _MOST_STEPS, _IDLE_SHARE = 100, 300, 0.02
_LAHC_SHARE = 0.5
# What the scheduler may spend on changes of energy, where no earlier stage has seen enough.
_PROBES, _PROBING_SHARE = 10, 0.15


@dataclass
class Problem(Generic[Candidate]):
    """`energy` takes a candidate, a ceiling, and the parent that it is a mutation of.

    It gives None for a candidate that is infeasible, or that cannot come under the ceiling.
    `progress` is the share of the budget that is spent.
    """

    space: Space[Candidate]
    energy: Callable[[Candidate, float, Candidate | None], float | None]
    progress: Callable[[], float]
    rng: Random
    changes: list[float] = field(default_factory=list)


class _Walk(Generic[Candidate]):
    """The current candidate, and the best so far."""

    def __init__(self, problem: Problem[Candidate], start: Candidate) -> None:
        self._problem, self.current, self.best = problem, start, start
        energy = problem.energy(start, math.inf, None)
        self.energy = self._lowest = math.inf if energy is None else energy

    def propose(self, ceiling: float) -> tuple[Candidate, float | None]:
        child = self._problem.space.mutate(self.current, self._problem.rng)
        energy = self._problem.energy(child, ceiling, self.current)
        if energy is not None and math.isfinite(change := energy - self.energy) and change:
            self._problem.changes.append(change)
        return child, energy

    def move(self, candidate: Candidate, energy: float) -> None:
        self.current, self.energy = candidate, energy
        if energy < self._lowest:
            self.best, self._lowest = candidate, energy

    def step(self, ceiling: float, training_ceiling: float | None = None) -> None:
        child, energy = self.propose(ceiling if training_ceiling is None else training_ceiling)
        if energy is not None and energy <= ceiling:
            self.move(child, energy)


def random_search(problem: Problem[Candidate], start: Candidate) -> Candidate:
    walk = _Walk(problem, start)
    while problem.progress() < 1:
        candidate = problem.space.sample(problem.rng)
        if (energy := problem.energy(candidate, walk.energy, None)) is not None and energy < walk.energy:
            walk.move(candidate, energy)
    return walk.best


def late_acceptance(problem: Problem[Candidate], start: Candidate, until: float = 1.0) -> Candidate:
    """Late acceptance hill climbing: a candidate must beat the current energy, or that of some steps ago."""
    walk = _Walk(problem, start)
    history, step, idle = [walk.energy] * _HISTORY, 0, 0
    while problem.progress() < until and step < _MOST_STEPS and (step < _FEWEST_STEPS or idle <= _IDLE_SHARE * step):
        slot = step % _HISTORY
        child, energy = walk.propose(max(history[slot], walk.energy))
        if energy is None:
            continue
        step, idle = step + 1, 0 if energy < walk.energy else idle + 1
        if energy < history[slot] or energy <= walk.energy:
            walk.move(child, energy)
        history[slot] = min(history[slot], walk.energy)
    return walk.best


def anneal(problem: Problem[Candidate], start: Candidate) -> Candidate:
    """Simulated annealing over the rest of the budget, between the temperatures that the scheduler finds."""
    walk, changes = _Walk(problem, start), problem.changes
    until = problem.progress() + _PROBING_SHARE
    while (begun := problem.progress()) < 1 and (not changes or (len(changes) < _PROBES and begun < until)):
        walk.step(walk.energy, math.inf)
    if begun >= 1:
        return walk.best
    highest, lowest = schedule(changes, len(changes) * (1 - begun) / max(begun, 1e-9))
    while (progress := problem.progress()) < 1:
        temperature = highest * (lowest / highest) ** ((progress - begun) / (1 - begun))
        # Metropolis's rule with its dice thrown first, so that a hopeless candidate is never trained.
        walk.step(walk.energy + temperature * problem.rng.expovariate(1))
    return walk.best


def late_acceptance_then_anneal(problem: Problem[Candidate], start: Candidate) -> Candidate:
    return anneal(problem, late_acceptance(problem, start, _LAHC_SHARE))


class Strategy(NamedTuple):
    """With `transfers`, a child inherits its parent's weights. One that `draws` starts from a random candidate."""

    run: Callable[[Problem[Any], Any], Any]
    transfers: bool = False
    draws: bool = False


DEFAULT_STRATEGY = "lahc+sa+tl"
# FastStereoNet's six scenarios.
STRATEGIES = {
    DEFAULT_STRATEGY: Strategy(late_acceptance_then_anneal, transfers=True),
    "lahc+sa": Strategy(late_acceptance_then_anneal),
    "sa+tl": Strategy(anneal, transfers=True),
    "sa": Strategy(anneal),
    "lahc": Strategy(late_acceptance),
    "random": Strategy(random_search, draws=True),
}
