"""RCAS's cost-effective greedy search: it adds the element with the best gain for its cost, until none fits."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping
from itertools import takewhile
from typing import Generic

from hwprof.nas.limits import Cost
from hwprof.nas.strategies.problem import Growth, GrowthStep, Problem, Proposal
from hwprof.zoo.space import Candidate, Element, Space

# What each run divides the gain by, from the costs before and after. The first is hwprof's, the rest the paper's.
RATIOS: dict[str, Callable[[Cost, Cost], float]] = {
    "per ms": lambda before, after: _rise(before.latency_ms, after.latency_ms),
    "uniform": lambda before, after: 1,
    "per parameter": lambda before, after: _rise(before.parameters, after.parameters),
    "per MAdd": lambda before, after: _rise(before.macs, after.macs),
}
# The most of the budget that the first round takes, in which every element is tried on the start.
_FIRST_ROUND_BUDGET_SHARE = 0.5
# How many candidates a later step scores on average, if the lazy queue is mostly right.
_SCORINGS_PER_STEP = 1.5
# The smallest rise of a cost: as a share of the cost before, and where that was zero.
_LEAST_RELATIVE_RISE = 1e-4
_LEAST_RISE = 1e-12


def grow(problem: Problem[Candidate], _start: Candidate, lazy: bool = True) -> Candidate:
    """Makes one greedy run for each ratio, and returns the best candidate that a run ends with.

    Runs always start from the space's smallest candidate. They share their first round, and any other network that
    they have in common. Unless `lazy`, each step scores every element again.
    """
    start = problem.space.starts()[0]
    problem.growths.clear()
    start_energy = problem.energy(start)
    if start_energy is None:
        return start
    first_round = _first_round(problem, start)
    end_energies = {start: start_energy}
    for index, ratio in enumerate(RATIOS):
        progress = problem.evaluator.progress()
        runs_left = len(RATIOS) - index
        run = _Run(problem, ratio, start, start_energy, lazy=lazy)
        problem.growths.append(run.grow(first_round, until=progress + (1 - progress) / runs_left))
        end_energies[run.current] = run.energy
    return min(end_energies, key=end_energies.__getitem__)


def candidates_needed(space: Space[Candidate], cost: Callable[[Candidate], Cost]) -> int:
    """Returns about how many candidates the start, the first round and the lazy runs take together."""
    start = space.starts()[0]
    children = _feasible_children(space, cost, start, space.elements())
    steps = _steps_left(cost, start, children) if children else 0
    first_round = len({cost(child).key for child in children.values()})
    return 1 + first_round + round(len(RATIOS) * _SCORINGS_PER_STEP * steps)


def _first_round(problem: Problem[Candidate], start: Candidate) -> dict[Element, float | None]:
    """Scores the start with each single element, in random order, as far as the round's share of the budget goes."""
    children = _feasible_children(problem.space, problem.evaluator.cost, start, problem.space.elements())
    energies = _known_energies(problem, children)
    shuffled = problem.rng.sample(list(children), len(children))
    while waiting := [element for element in shuffled if element not in energies]:
        progress = problem.evaluator.progress()
        if progress >= 1 or (energies and progress >= _FIRST_ROUND_BUDGET_SHARE):
            break
        energies |= _score(problem, start, children, waiting)
    return energies


class _Run(Generic[Candidate]):
    """One greedy run, which has got as far as the candidate `current` with its `energy`."""

    def __init__(self, problem: Problem[Candidate], ratio: str, start: Candidate, energy: float, *, lazy: bool) -> None:
        self._problem = problem
        self._ratio = ratio
        self._lazy = lazy
        self.current = start
        self.energy = energy
        # For each element that may still be added, its gain for its cost when it was last scored.
        self._worth = dict.fromkeys(problem.space.elements(), 0.0)
        # In the step under way: the candidate that each element would make, and the energies of those that are scored.
        self._children: dict[Element, Candidate] = {}
        self._scored: dict[Element, float] = {}

    def grow(self, first_round: Mapping[Element, float | None], until: float) -> Growth[Candidate]:
        """Adds elements until none fits, or until a step could score none.

        Each step gets an equal part of the budget up to the share `until`, and then takes the best that it has scored.
        """
        evaluator = self._problem.evaluator
        steps: list[GrowthStep[Candidate]] = []
        while children := _feasible_children(self._problem.space, evaluator.cost, self.current, self._worth):
            self._children = children
            self._scored = {}
            progress = evaluator.progress()
            deadline = progress + (until - progress) / _steps_left(evaluator.cost, self.current, children)
            known = _known_energies(self._problem, children)
            if not steps:
                known.update(first_round)
            self._note(known)
            self._score_until(deadline)
            if not self._scored:
                return Growth(self._ratio, steps, complete=False)
            steps.append(self._add_best())
        return Growth(self._ratio, steps, complete=True)

    def _score_until(self, deadline: float) -> None:
        """Scores the elements that could still be the best. Past `deadline`, it goes on only while it has no score."""
        while stale := self._stale():
            progress = self._problem.evaluator.progress()
            if progress >= 1 or (self._scored and progress > deadline):
                break
            self._note(_score(self._problem, self.current, self._children, stale))

    def _add_best(self) -> GrowthStep[Candidate]:
        """Adds the best of the scored elements, and forgets the others for its position."""
        chosen = next(element for element in self._by_worth() if element in self._scored)
        self.current = self._children[chosen]
        self.energy = self._scored[chosen]
        self._worth = {
            element: self._worth[element] for element in self._children if element.position != chosen.position
        }
        return GrowthStep(chosen, self.current)

    def _by_worth(self) -> list[Element]:
        return sorted(self._children, key=lambda element: -self._worth[element])

    def _stale(self) -> list[Element]:
        """Returns the elements that this step has yet to score, the most promising first."""
        if self._lazy:
            # If gains only fall as the network grows, no element behind a freshly scored one can beat it.
            return list(takewhile(lambda element: element not in self._scored, self._by_worth()))
        return [element for element in self._by_worth() if element not in self._scored]

    def _note(self, energies: Mapping[Element, float | None]) -> None:
        """Updates the worth of scored elements, and drops those that got no energy."""
        cost = self._problem.evaluator.cost
        for element, energy in energies.items():
            if energy is None:
                del self._children[element]
                continue
            gain = self.energy - energy
            added_cost = RATIOS[self._ratio](cost(self.current), cost(self._children[element]))
            self._scored[element] = energy
            # Dividing a loss by its cost would favour the costliest element.
            self._worth[element] = gain / added_cost if gain > 0 else gain * added_cost


def _feasible_children(
    space: Space[Candidate], cost: Callable[[Candidate], Cost], current: Candidate, elements: Iterable[Element]
) -> dict[Element, Candidate]:
    """Returns the elements with which the whole network keeps every limit, and the candidate that each makes."""
    children = {}
    for element in elements:
        child = space.grown(current, element)
        if cost(child).allowed:
            children[element] = child
    return children


def _known_energies(problem: Problem[Candidate], children: Mapping[Element, Candidate]) -> dict[Element, float | None]:
    """Returns the energies of the children that were scored already. They are free, however late it is."""
    cost = problem.evaluator.cost
    history = problem.evaluator.history()
    by_network = {cost(candidate).key: energy for candidate, energy in history.items() if energy < math.inf}
    keys = {element: cost(child).key for element, child in children.items()}
    return {element: by_network[key] for element, key in keys.items() if key in by_network}


def _score(
    problem: Problem[Candidate], current: Candidate, children: Mapping[Element, Candidate], elements: list[Element]
) -> dict[Element, float | None]:
    """Returns the energies for the first of `elements`, as many as the evaluator takes in one round."""
    answers = problem.evaluator.energies(Proposal(children[element], parent=current) for element in elements)
    return {element: energy for element, (_, energy) in zip(elements, answers, strict=False)}


def _steps_left(cost: Callable[[Candidate], Cost], current: Candidate, children: Mapping[Element, Candidate]) -> int:
    """Returns about how many more elements will fit, going by the median load that one adds."""
    load = cost(current).load
    open_positions = len({element.position for element in children})
    added_load = statistics.median(cost(child).load for child in children.values()) - load
    if added_load > 0:
        return max(min(open_positions, math.ceil((1 - load) / added_load)), 1)
    return open_positions


def _rise(before: float, after: float) -> float:
    """Returns how much a cost rises. An element that costs nothing, or saves, counts as very cheap."""
    return max(after - before, _LEAST_RELATIVE_RISE * before, _LEAST_RISE)
