"""The course of any search: from a start, through a strategy, to the finalists."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from random import Random
from typing import Any

from hwprof.budget import Budget
from hwprof.errors import InputError
from hwprof.nas.engine.evaluator import Allowance, Evaluator, OffCourseError
from hwprof.nas.engine.finalists import Final, shortlist
from hwprof.nas.engine.start import Starts, find_starts
from hwprof.nas.engine.training_queue import TrainingQueue
from hwprof.nas.limits import Costs
from hwprof.nas.objectives import ENERGIES, ERROR, ranked
from hwprof.nas.results.journal import Trial
from hwprof.nas.results.result import Addition, GreedyRun
from hwprof.nas.strategies import STRATEGIES, Strategy
from hwprof.nas.strategies.greedy import candidates_needed
from hwprof.nas.strategies.problem import Growth, Problem
from hwprof.nas.tasks.base import Task

# The shares of the budget by which the strategy and the finalists' trainings end. Measuring has the rest.
_SEARCHED, _RETRAINED = 0.66, 0.95
_FEWEST_UPDATES, _USUAL_UPDATES, _MOST_UPDATES = 10, 60, 5000
_STEPS_A_FINALIST = 4
# How many times as long as its start a grown network takes to train, on average.
_GROWTH = 1.5


@dataclass(frozen=True)
class SearchOutcome:
    """`start` is the network that greedy runs grew from, trained like the finalists if there are any."""

    finalists: list[Trial] = field(default_factory=list)
    start: Trial | None = None
    runs: list[GreedyRun] = field(default_factory=list)

    @property
    def retrained(self) -> list[Trial]:
        """The networks that were trained again on equal terms, the start among them."""
        return [*self.finalists, self.start] if self.start and self.start.final else self.finalists


@dataclass(frozen=True)
class SearchStages:
    """`seconds` is infinite where only `steps` ends the search."""

    strategy: str
    energy: str
    seconds: float
    steps: int | None
    seed: int

    def __post_init__(self) -> None:
        for option, value, known in (("strategy", self.strategy, STRATEGIES), ("energy", self.energy, ENERGIES)):
            if value not in known:
                raise InputError(f"Unknown {option} {value!r}. Choose --{option} from: {', '.join(known)}.")
        if self.steps is not None and self.steps < 1:
            raise InputError("--steps is the number of candidates to train, and must be at least 1.")
        if self.method.grows and self.energy != ERROR:
            raise InputError(f"--strategy {self.strategy} ranks by the gain in accuracy. Leave out --energy.")

    @property
    def method(self) -> Strategy:
        return STRATEGIES[self.strategy]

    def starts(self, task: Task[Any], costs: Costs[Any], clock: Budget) -> Starts[Any]:
        def is_quick(candidate: Any) -> bool:
            return not task.trains or task.nominal_seconds(candidate, 3 * _FEWEST_UPDATES, False) <= self._candidate_s

        if not self.method.grows:
            return find_starts(task.space, costs, self.energy == ERROR, is_quick, Random(self.seed), clock)
        if not task.space.elements():
            raise InputError(
                f"--strategy {self.strategy} fills empty positions, which this space lacks. "
                "Use it on rcnet, on rcnet-small or on a space with `choices`, or choose another --strategy."
            )
        cost = costs.of(smallest := task.space.starts()[0])
        return Starts([smallest] * cost.allowed, cost)

    def needed(self, task: Task[Any], costs: Costs[Any]) -> int:
        """About how many candidates the strategy needs to get through the space. Zero where that is not known."""
        if self.method.grows:
            return candidates_needed(task.space, costs.of)
        return 2 * len({element.position for element in task.space.elements()})

    def updates(self, task: Task[Any], start: Any, needed: int, width: int = 1) -> int:
        """Every candidate trains for as many as take the start a candidate's time."""
        if self.steps or not task.trains:
            return _USUAL_UPDATES * task.trains
        seconds = self._candidate_s
        if self.method.grows:
            seconds = min(seconds, _SEARCHED * self.seconds * width / needed / _GROWTH)
        none, one = (task.nominal_seconds(start, count, False) for count in (0, 1))
        return min(max(round((seconds - none) / (one - none)), _FEWEST_UPDATES), _MOST_UPDATES)

    def expected(self, task: Task[Any], start: Any, updates: int, width: int = 1) -> float:
        """About how many candidates the budget allows. Nothing tells how long a user's own function will take."""
        each_s = task.nominal_seconds(start, updates, False) * (_GROWTH if self.method.grows else 1)
        return min(self.steps or math.inf, _SEARCHED * self.seconds * width / each_s if task.trains else math.inf)

    def run(self, trainings: TrainingQueue[Any], costs: Costs[Any], starts: Starts[Any]) -> SearchOutcome:
        """`trainings` holds the candidates."""
        task, energy, rng = trainings.task, ENERGIES[self.energy], Random(self.seed)
        allowance = Allowance((_SEARCHED if task.trains else _RETRAINED) * self.seconds, self.steps)
        evaluator = Evaluator(trainings, costs, energy, allowance)
        problem = Problem(task.space, evaluator, rng, self.energy == ERROR)
        drawn = [task.space.sample(rng) for _ in range(100 * self.method.draws)]
        most_s = 2 * trainings.forecast_s(starts.candidates[0])
        try:
            for start in [*(c for c in drawn if trainings.forecast_s(c) <= most_s), *starts.candidates]:
                if problem.energy(start) is not None:
                    self.method.run(problem, start)
                    break
                if trainings.spent_s > self.seconds or trainings.must_end:
                    break
        except OffCourseError:
            self.method.run(problem, task.space.parse(ranked(trainings.trials, energy)[0].architecture))
        trainings.catch_up()
        if not trainings.trials:
            return SearchOutcome()
        runs = [_described(growth, starts.candidates[0], evaluator.trial) for growth in problem.growths]
        origin = evaluator.trial(starts.candidates[0]) if self.method.grows else None
        if not task.trains:
            return SearchOutcome([], origin, runs)
        most = min(2 + self.steps // _STEPS_A_FINALIST if self.steps else math.inf, task.most_finalists)
        final = Final(trainings, _RETRAINED * self.seconds)
        grown = [growth for growth in problem.growths if growth.steps]
        ends = [evaluator.trial(growth.steps[-1][1]) for growth in [g for g in grown if g.complete] or grown]
        if not (origin and ends):
            return SearchOutcome(
                final.contest(shortlist(trainings.trials, energy, trainings.transfers)[: int(most)], energy)
            )
        # The runs' ends compete with their start. A short training would flatter the smaller networks on the way.
        leader, *others = ranked(list(filter(None, ends)), energy)
        contestants = list(dict.fromkeys([*ranked([leader, origin], energy), *others]))
        trained = final.contest(contestants[: int(most)], energy)
        start = next((trial for trial in trained if trial.architecture == origin.architecture), None)
        return SearchOutcome([trial for trial in trained if trial != start], start, runs)

    @property
    def _candidate_s(self) -> float:
        """A longer budget buys both more candidates and longer trainings: 20 s each in twelve minutes."""
        return math.inf if self.steps else min(0.75 * self.seconds**0.5, self.seconds / 8)


def _described(growth: Growth[Any], start: Any, trial_of: Callable[[Any], Trial | None]) -> GreedyRun:
    trials = list(filter(None, map(trial_of, [start, *(candidate for _, candidate in growth.steps)])))
    additions = [
        Addition(str(element), str(grown), after.accuracy, after.accuracy - before.accuracy, after.latency_ms)
        for (element, grown), (before, after) in zip(growth.steps, pairwise(trials), strict=True)
    ]
    return GreedyRun(growth.ratio, growth.complete, additions)
