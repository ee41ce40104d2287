"""Random search, late acceptance and annealing. With several workers, a step tries several children of one parent."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Generic

from hwprof.nas.strategies.problem import Problem, Proposal
from hwprof.nas.strategies.temperatures import schedule
from hwprof.zoo.space import Candidate

# Late acceptance compares a child with the energy of this many steps ago.
_HISTORY_LENGTH = 5
# After its fewest steps, late acceptance ends when more than this share of its steps in a row have brought no gain.
_LAHC_IDLE_SHARE = 0.02
_LAHC_FEWEST_STEPS = 100
_LAHC_MOST_STEPS = 300
# The share of the budget that late acceptance gets when annealing follows it.
_LAHC_BUDGET_SHARE = 0.5
# The changes of energy that annealing's scheduler wants, and the share of the budget that it may spend on them where
# no earlier stage has seen enough.
_WANTED_CHANGES = 10
_WARM_UP_BUDGET_SHARE = 0.15


class _Walk(Generic[Candidate]):
    """The state of a walk through the space: the current candidate with its energy, and the best so far."""

    def __init__(self, problem: Problem[Candidate], start: Candidate) -> None:
        energy = problem.energy(start)
        self._problem = problem
        self.current = start
        self.energy = math.inf if energy is None else energy
        self.best = start
        self._best_energy = self.energy

    def children(self, next_slack: Callable[[], float]) -> Iterator[tuple[Candidate, float, float]]:
        """Evaluates one round of mutations of the current candidate, and yields those that got an energy.

        Each comes with its energy and its slack: how far above the current energy it was allowed to be.
        """
        problem = self._problem
        parent_energy = self.energy
        slacks: list[float] = []

        def propose() -> Proposal[Candidate]:
            slack = next_slack()
            slacks.append(slack)
            child = problem.space.mutate(self.current, problem.rng)
            return Proposal(child, ceiling=parent_energy + slack, parent=self.current)

        answers = problem.evaluator.energies(propose() for _ in count())
        for (proposal, energy), slack in zip(answers, slacks, strict=True):
            if energy is None:
                continue
            change = energy - parent_energy
            if math.isfinite(change) and change != 0:
                problem.energy_changes.append(change)
            yield proposal.candidate, energy, slack

    def move(self, candidate: Candidate, energy: float) -> None:
        """Makes `candidate` the current one."""
        self.current = candidate
        self.energy = energy
        if energy < self._best_energy:
            self.best = candidate
            self._best_energy = energy


def random_search(problem: Problem[Candidate], start: Candidate) -> Candidate:
    """Draws random candidates until the budget is spent, and returns the best."""
    walk = _Walk(problem, start)
    while problem.evaluator.progress() < 1:
        draws = (Proposal(problem.space.sample(problem.rng), ceiling=walk.energy) for _ in count())
        for proposal, energy in problem.evaluator.energies(draws):
            if energy is not None and energy < walk.energy:
                walk.move(proposal.candidate, energy)
    return walk.best


def late_acceptance(problem: Problem[Candidate], start: Candidate, until: float = 1.0) -> Candidate:
    """Runs late acceptance hill climbing for the share `until` of the budget, and returns the best candidate.

    A child is accepted if it is no worse than the current candidate, or beats the energy of some steps ago.
    """
    walk = _Walk(problem, start)
    history = [walk.energy] * _HISTORY_LENGTH
    step = 0
    idle_steps = 0

    def next_slack() -> float:
        earlier_energy = history[step % _HISTORY_LENGTH]
        return earlier_energy - walk.energy if earlier_energy > walk.energy else 0

    while problem.evaluator.progress() < until and step < _LAHC_MOST_STEPS:
        if step >= _LAHC_FEWEST_STEPS and idle_steps > _LAHC_IDLE_SHARE * step:
            break
        for child, energy, _ in walk.children(next_slack):
            slot = step % _HISTORY_LENGTH
            step += 1
            idle_steps = 0 if energy < walk.energy else idle_steps + 1
            if energy < history[slot] or energy <= walk.energy:
                walk.move(child, energy)
            history[slot] = min(history[slot], walk.energy)
    return walk.best


def anneal(problem: Problem[Candidate], start: Candidate) -> Candidate:
    """Runs simulated annealing for the rest of the budget, and returns the best candidate.

    It cools geometrically between the two temperatures that the scheduler finds.
    """
    walk = _Walk(problem, start)
    begun_at = _warm_up(problem, walk)
    if begun_at >= 1:
        return walk.best
    changes = problem.energy_changes
    steps_left = len(changes) * (1 - begun_at) / max(begun_at, 1e-9)
    highest, lowest = schedule(changes, steps_left)
    while (progress := problem.evaluator.progress()) < 1:
        share_done = (progress - begun_at) / (1 - begun_at)
        temperature = highest * (lowest / highest) ** share_done
        # Metropolis's rule with its random number drawn first, so that a hopeless candidate is never trained.
        next_slack = partial(problem.rng.expovariate, 1 / temperature)
        for child, energy, slack in walk.children(next_slack):
            if energy <= walk.energy + slack:
                walk.move(child, energy)
    return walk.best


def late_acceptance_then_anneal(problem: Problem[Candidate], start: Candidate) -> Candidate:
    """Runs late acceptance, and then anneals from its best candidate."""
    return anneal(problem, late_acceptance(problem, start, until=_LAHC_BUDGET_SHARE))


def _warm_up(problem: Problem[Candidate], walk: _Walk[Candidate]) -> float:
    """Walks downhill until the scheduler has enough changes of energy, and returns the progress at that point."""
    changes = problem.energy_changes
    until = problem.evaluator.progress() + _WARM_UP_BUDGET_SHARE
    while (progress := problem.evaluator.progress()) < 1:
        if len(changes) >= _WANTED_CHANGES or (changes and progress >= until):
            break
        for child, energy, _ in walk.children(lambda: math.inf):
            if energy <= walk.energy:
                walk.move(child, energy)
    return progress
