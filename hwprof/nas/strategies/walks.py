"""Random search, late acceptance and annealing. With several workers, a step tries several children of one parent."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Generic

from hwprof.nas.strategies.problem import Problem, Proposal
from hwprof.nas.strategies.temperatures import schedule
from hwprof.zoo.space import Candidate

_HISTORY = 5
_FEWEST_STEPS, _MOST_STEPS, _IDLE_SHARE = 100, 300, 0.02
_LAHC_SHARE = 0.5
# What the scheduler may spend on changes of energy, where no earlier stage has seen enough.
_PROBES, _PROBING_SHARE = 10, 0.15


class _Walk(Generic[Candidate]):
    """The current candidate, and the best so far."""

    def __init__(self, problem: Problem[Candidate], start: Candidate) -> None:
        self._problem, self.current, self.best = problem, start, start
        energy = problem.energy(start)
        self.energy = self._lowest = math.inf if energy is None else energy

    def children(self, slack: Callable[[], float]) -> Iterator[tuple[Candidate, float, float]]:
        """Each with its energy and its slack: how far above the current energy it was allowed to be."""
        problem, before = self._problem, self.energy
        slacks: list[float] = []

        def propose() -> Proposal[Candidate]:
            slacks.append(slack())
            return Proposal(problem.space.mutate(self.current, problem.rng), before + slacks[-1], self.current)

        answers = problem.judge.energies(propose() for _ in count())
        for (proposal, energy), allowed in zip(answers, slacks, strict=True):
            if energy is not None:
                if math.isfinite(change := energy - before) and change:
                    problem.changes.append(change)
                yield proposal.candidate, energy, allowed

    def move(self, candidate: Candidate, energy: float) -> None:
        self.current, self.energy = candidate, energy
        if energy < self._lowest:
            self.best, self._lowest = candidate, energy


def random_search(problem: Problem[Candidate], start: Candidate) -> Candidate:
    walk = _Walk(problem, start)
    while problem.judge.progress() < 1:
        draws = (Proposal(problem.space.sample(problem.rng), walk.energy) for _ in count())
        for proposal, energy in problem.judge.energies(draws):
            if energy is not None and energy < walk.energy:
                walk.move(proposal.candidate, energy)
    return walk.best


def late_acceptance(problem: Problem[Candidate], start: Candidate, until: float = 1.0) -> Candidate:
    """Late acceptance hill climbing: a candidate must beat the current energy, or that of some steps ago."""
    walk, progress = _Walk(problem, start), problem.judge.progress
    history, step, idle = [walk.energy] * _HISTORY, 0, 0

    def slack() -> float:
        return history[step % _HISTORY] - walk.energy if history[step % _HISTORY] > walk.energy else 0

    while progress() < until and step < _MOST_STEPS and (step < _FEWEST_STEPS or idle <= _IDLE_SHARE * step):
        for child, energy, _ in walk.children(slack):
            slot = step % _HISTORY
            step, idle = step + 1, 0 if energy < walk.energy else idle + 1
            if energy < history[slot] or energy <= walk.energy:
                walk.move(child, energy)
            history[slot] = min(history[slot], walk.energy)
    return walk.best


def anneal(problem: Problem[Candidate], start: Candidate) -> Candidate:
    """Simulated annealing over the rest of the budget, between the temperatures that the scheduler finds."""
    walk, changes, progress = _Walk(problem, start), problem.changes, problem.judge.progress
    until = progress() + _PROBING_SHARE
    while (begun := progress()) < 1 and (not changes or (len(changes) < _PROBES and begun < until)):
        for child, energy, _ in walk.children(lambda: math.inf):
            if energy <= walk.energy:
                walk.move(child, energy)
    if begun >= 1:
        return walk.best
    highest, lowest = schedule(changes, len(changes) * (1 - begun) / max(begun, 1e-9))
    while (now := progress()) < 1:
        temperature = highest * (lowest / highest) ** ((now - begun) / (1 - begun))
        # Metropolis's rule with its dice thrown first, so that a hopeless candidate is never trained.
        for child, energy, slack in walk.children(partial(problem.rng.expovariate, 1 / temperature)):
            if energy <= walk.energy + slack:
                walk.move(child, energy)
    return walk.best


def late_acceptance_then_anneal(problem: Problem[Candidate], start: Candidate) -> Candidate:
    return anneal(problem, late_acceptance(problem, start, _LAHC_SHARE))
