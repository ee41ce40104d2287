"""The stages of any search, and their shares of the budget: the start, the strategy, and the finalists' contest."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from operator import attrgetter
from random import Random
from typing import Any

from hwprof.budget import Budget
from hwprof.errors import InputError
from hwprof.nas.engine.evaluator import Allowance, Evaluator, ReplayDivergedError
from hwprof.nas.engine.finalists import FinalRound, HalvingRounds, finish_leader, shortlist
from hwprof.nas.engine.start import Starts, find_starts
from hwprof.nas.engine.training_queue import Request, TrainingQueue
from hwprof.nas.limits import Costs
from hwprof.nas.objectives import ENERGIES, ERROR, ranked
from hwprof.nas.results.journal import Trial
from hwprof.nas.results.result import Addition, GreedyRun
from hwprof.nas.strategies import STRATEGIES, Strategy, greedy, halving
from hwprof.nas.strategies.problem import Growth, Problem
from hwprof.nas.tasks.base import Task

# The share of the budget by which the strategy ends, where finalists are trained after it.
_SEARCH_BUDGET_SHARE = 0.66
_HALVING_SEARCH_BUDGET_SHARE = 0.55
_FINISHING_SEARCH_BUDGET_SHARE = 0.45
# However long the preparations took, a strategy that finishes one candidate gets this share of what they left.
_LEAST_SEARCH_SHARE_OF_REST = 0.25
# The share of the budget by which all training ends. Measuring has the rest.
_TRAINING_BUDGET_SHARE = 0.95

# The length of a candidate's training: its bounds under a budget, and its value where steps end the search.
_FEWEST_UPDATES = 10
_MOST_UPDATES = 5000
_UPDATES_WITH_STEPS = 60
# A start is quick enough if it gets through this many updates in a candidate's time.
_QUICK_START_UPDATES = 3 * _FEWEST_UPDATES
# A candidate's time in seconds is this factor times the root of the budget, but at most this share of the budget.
_CANDIDATE_TIME_FACTOR = 0.75
_CANDIDATE_BUDGET_SHARE = 1 / 8
# Where the leaders train on, a candidate gets only this share of that time.
_BRIEF_TIME_SHARE = 0.4
# How many times as long as its start a grown network takes to train, on average.
_GROWN_TIME_FACTOR = 1.5

# For a strategy that starts from a random candidate: how many are drawn, and how many times as long as the usual
# start one may take to train.
_START_DRAWS = 100
_DRAWN_TIME_FACTOR = 2

# Where steps end the search, it has this many finalists, and one more for every few steps.
_FEWEST_FINALISTS = 2
_STEPS_PER_FINALIST = 4


@dataclass(frozen=True)
class SearchOutcome:
    """What the stages of a search leave besides its candidates.

    Attributes:
        finalists: The networks that were trained again on equal terms, without `start`.
        start: The network that greedy runs grew from, trained like the finalists if there are any.
        runs: The greedy runs.
        left_behind: Where finalists train on from their weights, the other candidates. They may be on the front too.
    """

    finalists: list[Trial] = field(default_factory=list)
    start: Trial | None = None
    runs: list[GreedyRun] = field(default_factory=list)
    left_behind: list[Trial] = field(default_factory=list)

    @property
    def retrained(self) -> list[Trial]:
        """The networks that were trained again on equal terms, the start among them."""
        return [*self.finalists, self.start] if self.start and self.start.final else self.finalists


@dataclass(frozen=True)
class SearchStages:
    """Plans and runs the stages of a search.

    Attributes:
        strategy: A key of `STRATEGIES`.
        energy: A key of `ENERGIES`.
        seconds: The budget. It is infinite where only `steps` ends the search.
        steps: The most candidates to train, if that is limited.
        seed: Seeds the choice of the start, and the strategy.
    """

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
        """The strategy that `strategy` names."""
        return STRATEGIES[self.strategy]

    def starts(self, task: Task[Any], costs: Costs[Any], clock: Budget) -> Starts[Any]:
        """Returns the candidates to start from. A greedy strategy can start only from the space's smallest."""
        if self.method.grows:
            return self._greedy_start(task, costs)
        if task.ranks_starts and (allowed := [start for start in task.space.starts() if costs.of(start).allowed]):
            return Starts(allowed, nearest=min(map(costs.of, allowed), key=attrgetter("size")))

        def is_quick(candidate: Any) -> bool:
            return not task.trains or task.nominal_seconds(candidate, _QUICK_START_UPDATES, False) <= self._candidate_s

        return find_starts(
            task.space, costs, near_limit=self.energy == ERROR, is_quick=is_quick, rng=Random(self.seed), clock=clock
        )

    def typical_start(self, task: Task[Any], costs: Costs[Any], starts: Starts[Any]) -> Any:
        """Returns the start whose speed of training sets every candidate's updates.

        That is the first, but a middling one where the strategy tries many.
        """
        if not (self.method.halves and task.trains):
            return starts.candidates[0]
        tried = halving.one_of_each_family(task.space, costs.of, self.energy == ERROR) or starts.candidates
        by_speed = sorted(tried, key=lambda start: task.nominal_seconds(start, _QUICK_START_UPDATES, False))
        return by_speed[len(by_speed) // 2]

    def candidates_needed(self, task: Task[Any], costs: Costs[Any]) -> int:
        """Returns about how many candidates the strategy needs to get through the space, or 0 if that is not known."""
        if self.method.grows:
            return greedy.candidates_needed(task.space, costs.of)
        positions = {element.position for element in task.space.elements()}
        return 2 * len(positions)

    def candidates_expected(self, task: Task[Any], start: Any, updates: int, speed_up: int) -> float:
        """Returns about how many candidates the steps and the budget allow.

        Nothing tells how long a user's scoring function will take, so there only the steps count.
        """
        by_steps = self.steps or math.inf
        if not task.trains:
            return by_steps
        candidate_s = task.nominal_seconds(start, updates, False)
        if self.method.grows:
            candidate_s *= _GROWN_TIME_FACTOR
        return min(by_steps, self._search_share * self.seconds * speed_up / candidate_s)

    def updates(self, task: Task[Any], start: Any, candidates_needed: int, speed_up: int) -> int:
        """Returns the training steps for each candidate: as many as the start completes in its share of the budget."""
        if not task.trains:
            return 0
        if self.steps:
            return _UPDATES_WITH_STEPS
        seconds = self._candidate_s
        if self.method.grows:
            search_s = _SEARCH_BUDGET_SHARE * self.seconds * speed_up
            seconds = min(seconds, search_s / candidates_needed / _GROWN_TIME_FACTOR)
        overhead_s = task.nominal_seconds(start, 0, False)
        update_s = task.nominal_seconds(start, 1, False) - overhead_s
        return min(max(round((seconds - overhead_s) / update_s), _FEWEST_UPDATES), _MOST_UPDATES)

    def run(
        self,
        trainings: TrainingQueue[Any],
        costs: Costs[Any],
        starts: Starts[Any],
        measured_leader: Callable[[], Trial | None] = lambda: None,
    ) -> SearchOutcome:
        """Runs the strategy, and then the finalists' contest. Afterwards `trainings` holds the candidates.

        For a strategy that finishes one candidate, `measured_leader` gives the best that meets the limits.
        """
        task = trainings.task
        allowance = Allowance(self._strategy_end_s(trainings), self.steps)
        evaluator = Evaluator(trainings, costs, ENERGIES[self.energy], allowance)
        problem = Problem(task.space, evaluator, Random(self.seed), favours_size=self.energy == ERROR)
        self._run_strategy(problem, trainings, starts)
        trainings.catch_up()
        if not trainings.trials:
            return SearchOutcome()

        runs = [_greedy_run(growth, starts.candidates[0], evaluator) for growth in problem.growths]
        greedy_start = evaluator.trial(starts.candidates[0]) if self.method.grows else None
        if not task.trains:
            return SearchOutcome(start=greedy_start, runs=runs)
        ends = _ends_of(problem.growths, evaluator)
        if greedy_start and ends:
            return self._contest_of_greedy_runs(trainings, greedy_start, ends, runs)
        if self.method.finishes:
            leader = measured_leader() or _smaller_leader(trainings, evaluator, measured_leader)
            finalists = finish_leader(trainings, leader, _TRAINING_BUDGET_SHARE * self.seconds)
        else:
            finalists = self._contest(
                trainings, shortlist(trainings.trials, ENERGIES[self.energy], trainings.transfers)
            )
        trained_on = {finalist.architecture for finalist in finalists}
        left_behind = [trial for trial in trainings.trials if trial.architecture not in trained_on]
        return SearchOutcome(finalists=finalists, left_behind=left_behind if self.method.trains_briefly else [])

    @property
    def _candidate_s(self) -> float:
        """A candidate's time. A longer budget buys both more and longer trainings: 20 s each in twelve minutes."""
        if self.steps:
            return math.inf
        seconds = min(_CANDIDATE_TIME_FACTOR * self.seconds**0.5, _CANDIDATE_BUDGET_SHARE * self.seconds)
        return _BRIEF_TIME_SHARE * seconds if self.method.trains_briefly else seconds

    @property
    def _search_share(self) -> float:
        if self.method.finishes:
            return _FINISHING_SEARCH_BUDGET_SHARE
        return _HALVING_SEARCH_BUDGET_SHARE if self.method.halves else _SEARCH_BUDGET_SHARE

    def _strategy_end_s(self, trainings: TrainingQueue[Any]) -> float:
        """Returns the time on the search's clock by which the strategy ends."""
        if not trainings.task.trains:
            return _TRAINING_BUDGET_SHARE * self.seconds
        end_s = self._search_share * self.seconds
        if not self.method.finishes:
            return end_s
        preparing_s = trainings.preparing_s
        return max(end_s, preparing_s + _LEAST_SEARCH_SHARE_OF_REST * (self.seconds - preparing_s))

    def _greedy_start(self, task: Task[Any], costs: Costs[Any]) -> Starts[Any]:
        if not task.space.elements():
            raise InputError(
                f"--strategy {self.strategy} fills empty positions, which this space lacks. "
                "Use it on rcnet, on rcnet-small or on a space with `choices`, or choose another --strategy."
            )
        smallest = task.space.starts()[0]
        cost = costs.of(smallest)
        return Starts([smallest] if cost.allowed else [], nearest=cost)

    def _run_strategy(self, problem: Problem[Any], trainings: TrainingQueue[Any], starts: Starts[Any]) -> None:
        """Runs the strategy from the first start that can be trained."""
        drawn = _drawn_starts(problem, trainings, starts.candidates[0]) if self.method.draws else []
        try:
            for start in [*drawn, *starts.candidates]:
                if problem.energy(start) is not None:
                    self.method.run(problem, start)
                    break
                if trainings.spent_s > self.seconds or trainings.must_end:
                    break
        except ReplayDivergedError:
            best = ranked(trainings.trials, ENERGIES[self.energy])[0]
            self.method.run(problem, problem.space.parse(best.architecture))

    def _contest_of_greedy_runs(
        self, trainings: TrainingQueue[Any], start: Trial, ends: Sequence[Trial], runs: list[GreedyRun]
    ) -> SearchOutcome:
        """Lets the runs' ends compete with their start. A short training would flatter the networks on the way."""
        energy = ENERGIES[self.energy]
        leader, *others = ranked(ends, energy)
        contestants = list(dict.fromkeys([*ranked([leader, start], energy), *others]))
        retrained = self._contest(trainings, contestants)
        retrained_start = next((trial for trial in retrained if trial.architecture == start.architecture), None)
        finalists = [trial for trial in retrained if trial != retrained_start]
        return SearchOutcome(finalists=finalists, start=retrained_start, runs=runs)

    def _contest(self, trainings: TrainingQueue[Any], contestants: Sequence[Trial]) -> list[Trial]:
        """Trains the first of the contestants, as many as the task, the steps and the budget allow."""
        most = trainings.task.most_finalists
        if self.steps:
            most = min(most, int(_FEWEST_FINALISTS + self.steps // _STEPS_PER_FINALIST))
        deadline_s = _TRAINING_BUDGET_SHARE * self.seconds
        if self.method.halves:
            rounds = HalvingRounds(trainings, start_s=self._search_share * self.seconds, deadline_s=deadline_s)
            return rounds.contest(contestants[:most], ENERGIES[self.energy])
        return FinalRound(trainings, deadline_s).contest(contestants[:most], ENERGIES[self.energy])


def _smaller_leader(
    trainings: TrainingQueue[Any], evaluator: Evaluator[Any], measured_leader: Callable[[], Trial | None]
) -> Trial | None:
    """Trains smaller networks like the first, even past the budget, until one is measured within the limits."""
    space = trainings.task.space
    for candidate in space.other_sizes(space.parse(trainings.trials[0].architecture)):
        cost = evaluator.cost(candidate)
        if cost.allowed and all(trial.architecture != str(candidate) for trial in trainings.trials):
            trainings.run([Request(candidate, cost)])
            if leader := measured_leader():
                return leader
    return None


def _drawn_starts(problem: Problem[Any], trainings: TrainingQueue[Any], usual_start: Any) -> list[Any]:
    """Returns random candidates that do not take much longer to train than the usual start."""
    drawn = [problem.space.sample(problem.rng) for _ in range(_START_DRAWS)]
    longest_s = _DRAWN_TIME_FACTOR * trainings.forecast_s(usual_start)
    return [candidate for candidate in drawn if trainings.forecast_s(candidate) <= longest_s]


def _ends_of(growths: Sequence[Growth[Any]], evaluator: Evaluator[Any]) -> list[Trial]:
    """Returns the last network of each complete greedy run or, if no run that grew is complete, of each that grew."""
    grown = [growth for growth in growths if growth.steps]
    complete = [growth for growth in grown if growth.complete]
    ends = [evaluator.trial(growth.steps[-1].candidate) for growth in complete or grown]
    return [trial for trial in ends if trial]


def _greedy_run(growth: Growth[Any], start: Any, evaluator: Evaluator[Any]) -> GreedyRun:
    """Returns a greedy run as the result describes it."""
    candidates = [start, *(step.candidate for step in growth.steps)]
    trials = [trial for trial in map(evaluator.trial, candidates) if trial]
    additions = [
        Addition(
            element=str(step.element),
            architecture=str(step.candidate),
            accuracy=after.accuracy,
            gain=after.accuracy - before.accuracy,
            latency_ms=after.latency_ms,
        )
        for step, (before, after) in zip(growth.steps, pairwise(trials), strict=True)
    ]
    return GreedyRun(growth.ratio, growth.complete, additions)
