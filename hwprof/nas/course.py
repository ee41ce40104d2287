"""The course of any search: from a start, through a strategy, to the finalists."""

import math
from dataclasses import dataclass
from random import Random
from typing import Any

from hwprof.errors import InputError
from hwprof.nas.evaluation import Allowance, Costs, Evaluator, OffCourseError
from hwprof.nas.finalists import MOST_FINALISTS, retrain
from hwprof.nas.journal import Trial
from hwprof.nas.objectives import ENERGIES, ERROR, ranked
from hwprof.nas.space import Task
from hwprof.nas.starting import Starts, find_starts
from hwprof.nas.strategies import STRATEGIES, Problem
from hwprof.nas.trainings import Trainings

# The shares of the budget by which the strategy and the finalists' trainings end. Measuring has the rest.
_SEARCHED, _RETRAINED = 0.66, 0.95
_FEWEST_UPDATES, _USUAL_UPDATES, _MOST_UPDATES = 10, 60, 5000
_STEPS_A_FINALIST = 4


@dataclass(frozen=True)
class Course:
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

    def starts(self, task: Task[Any], costs: Costs) -> Starts[Any]:
        def is_quick(candidate: Any) -> bool:
            return task.nominal_seconds(candidate, 3 * _FEWEST_UPDATES, False) <= self._candidate_s

        return find_starts(task.space, costs, self.energy == ERROR, is_quick, Random(self.seed))

    def updates(self, task: Task[Any], start: Any) -> int:
        """Every candidate trains for as many as take the start a candidate's time."""
        if self.steps:
            return _USUAL_UPDATES
        none, one = (task.nominal_seconds(start, count, False) for count in (0, 1))
        return min(max(round((self._candidate_s - none) / (one - none)), _FEWEST_UPDATES), _MOST_UPDATES)

    def run(self, trainings: Trainings[Any], costs: Costs, starts: Starts[Any]) -> list[Trial]:
        """Returns the finalists. `trainings` holds the candidates."""
        strategy, energy, rng = STRATEGIES[self.strategy], ENERGIES[self.energy], Random(self.seed)
        evaluator = Evaluator(
            trainings, costs, energy, Allowance(_SEARCHED * self.seconds, self.steps), strategy.transfers
        )
        problem = Problem(trainings.task.space, evaluator.energy, evaluator.progress, rng)
        drawn = [problem.space.sample(rng) for _ in range(100 * strategy.draws)]
        most_s = 2 * trainings.forecast_s(starts.candidates[0])
        try:
            for start in [*(c for c in drawn if trainings.forecast_s(c) <= most_s), *starts.candidates]:
                if evaluator.energy(start, math.inf) is not None:
                    strategy.run(problem, start)
                    break
                if trainings.spent_s > self.seconds:
                    break
        except OffCourseError:
            strategy.run(problem, problem.space.parse(ranked(trainings.trials, energy)[0].architecture))
        trainings.catch_up()
        if not trainings.trials:
            return []
        most = min(2 + self.steps // _STEPS_A_FINALIST, MOST_FINALISTS) if self.steps else MOST_FINALISTS
        return retrain(trainings, energy, strategy.transfers, _RETRAINED * self.seconds, most)

    @property
    def _candidate_s(self) -> float:
        """A longer budget buys both more candidates and longer trainings: 20 s each in twelve minutes."""
        return math.inf if self.steps else min(0.75 * self.seconds**0.5, self.seconds / 8)
