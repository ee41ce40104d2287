"""RCAS's cost-effective greedy search: it adds the element with the best gain for its cost, until none fits."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping
from itertools import takewhile
from typing import Generic

from hwprof.nas.limits import Cost
from hwprof.nas.strategies.problem import Growth, Problem, Proposal
from hwprof.zoo.space import Candidate, Element, Space

# What each run divides the gain by, from the costs before and after. The first is ours, the rest the paper's.
RATIOS: dict[str, Callable[[Cost, Cost], float]] = {
    "per ms": lambda before, after: _rise(before.latency_ms, after.latency_ms),
    "uniform": lambda before, after: 1,
    "per parameter": lambda before, after: _rise(before.parameters, after.parameters),
    "per MAdd": lambda before, after: _rise(before.macs, after.macs),
}
_FIRST_ROUND_SHARE = 0.5
_SCORINGS_A_STEP = 1.5


def grow(problem: Problem[Candidate], _: Candidate, lazy: bool = True) -> Candidate:
    """A run for each ratio. They share their first round, and any other network that they have in common."""
    start, progress = problem.space.starts()[0], problem.judge.progress
    problem.growths.clear()
    if (energy := problem.energy(start)) is None:
        return start
    options = _options(problem.space, problem.judge.cost, start, problem.space.elements())
    first = _known(problem, options)
    waiting = [element for element in problem.rng.sample(list(options), len(options)) if element not in first]
    while waiting and (now := progress()) < 1 and (now < _FIRST_ROUND_SHARE or not first):
        first |= _score(problem, start, options, waiting)
        waiting = [element for element in waiting if element not in first]
    ends = {start: energy}
    for index, ratio in enumerate(RATIOS):
        now, run = progress(), _Run(problem, ratio, lazy, start, energy)
        problem.growths.append(run.grow(first, now + (1 - now) / (len(RATIOS) - index)))
        ends[run.current] = run.energy
    return min(ends, key=ends.__getitem__)


def candidates_needed(space: Space[Candidate], cost: Callable[[Candidate], Cost]) -> int:
    """About how many the first round and the runs take, if the lazy queue is mostly right."""
    options = _options(space, cost, start := space.starts()[0], space.elements())
    steps = _steps_left(cost, start, options) if options else 0
    return 1 + len({cost(child).key for child in options.values()}) + round(len(RATIOS) * _SCORINGS_A_STEP * steps)


class _Run(Generic[Candidate]):
    def __init__(self, problem: Problem[Candidate], ratio: str, lazy: bool, start: Candidate, energy: float) -> None:
        self._problem, self._ratio, self._lazy = problem, ratio, lazy
        self.current, self.energy = start, energy
        # What each element that is still open was last found to be worth.
        self._worth = dict.fromkeys(problem.space.elements(), 0.0)
        self._options: dict[Element, Candidate] = {}
        self._fresh: dict[Element, float] = {}

    def grow(self, first: dict[Element, float | None], until: float) -> Growth[Candidate]:
        """Each step gets an equal part of the budget up to `until`, and then takes the best that it has scored."""
        space, judge, steps = self._problem.space, self._problem.judge, list[tuple[Element, Candidate]]()
        while options := _options(space, judge.cost, self.current, self._worth):
            self._options, self._fresh, now = options, {}, judge.progress()
            deadline = now + (until - now) / _steps_left(judge.cost, self.current, options)
            self._note(_known(self._problem, options) | ({} if steps else first))
            while (stale := self._stale()) and (now := judge.progress()) < 1 and not (self._fresh and now > deadline):
                self._note(_score(self._problem, self.current, options, stale))
            if not self._fresh:
                return Growth(self._ratio, steps, complete=False)
            chosen = next(element for element in self._ranked() if element in self._fresh)
            self.current, self.energy = options[chosen], self._fresh[chosen]
            self._worth = {e: self._worth[e] for e in options if e.position != chosen.position}
            steps.append((chosen, self.current))
        return Growth(self._ratio, steps, complete=True)

    def _ranked(self) -> list[Element]:
        return sorted(self._options, key=lambda element: -self._worth[element])

    def _stale(self) -> list[Element]:
        """If gains only fall as the network grows, no element behind a freshly scored one can beat it."""
        choose = takewhile if self._lazy else filter
        return list(choose(lambda element: element not in self._fresh, self._ranked()))

    def _note(self, energies: Mapping[Element, float | None]) -> None:
        cost = self._problem.judge.cost
        for element, energy in energies.items():
            if energy is None:
                del self._options[element]
                continue
            gain, price = self.energy - energy, RATIOS[self._ratio](cost(self.current), cost(self._options[element]))
            # Dividing a loss by its price would favour the dearest.
            self._fresh[element], self._worth[element] = energy, gain / price if gain > 0 else gain * price


def _options(
    space: Space[Candidate], cost: Callable[[Candidate], Cost], current: Candidate, elements: Iterable[Element]
) -> dict[Element, Candidate]:
    """The elements with which the whole network keeps every limit."""
    return {element: child for element in elements if cost(child := space.grown(current, element)).allowed}


def _known(problem: Problem[Candidate], options: Mapping[Element, Candidate]) -> dict[Element, float | None]:
    """What was scored already is free, however late it is."""
    cost = problem.judge.cost
    energies = {
        cost(candidate).key: energy for candidate, energy in problem.judge.history().items() if energy < math.inf
    }
    return {element: energies[key] for element, child in options.items() if (key := cost(child).key) in energies}


def _score(
    problem: Problem[Candidate], current: Candidate, options: Mapping[Element, Candidate], elements: list[Element]
) -> dict[Element, float | None]:
    answers = problem.judge.energies(Proposal(options[element], parent=current) for element in elements)
    return {element: energy for element, (_, energy) in zip(elements, answers, strict=False)}


def _steps_left(cost: Callable[[Candidate], Cost], current: Candidate, options: Mapping[Element, Candidate]) -> int:
    load, positions = cost(current).load, len({element.position for element in options})
    usual = statistics.median(cost(child).load for child in options.values()) - load
    return max(min(positions, math.ceil((1 - load) / usual)), 1) if usual > 0 else positions


def _rise(before: float, after: float) -> float:
    """An element that costs nothing, or saves, counts as very cheap."""
    return max(after - before, 1e-4 * before, 1e-12)
