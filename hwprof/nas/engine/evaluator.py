"""Gives a strategy the energies of candidates, and trains only those that are worth it."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic

from hwprof.nas.engine.training_queue import Request, TrainingQueue
from hwprof.nas.limits import Cost, Costs
from hwprof.nas.objectives import Energy
from hwprof.nas.results.journal import Refusal, Trial
from hwprof.nas.strategies.problem import Proposal
from hwprof.zoo.space import Candidate

# After this many proposals in a row that need no training, the neighbourhood is used up.
_MOST_IDLE_PROPOSALS = 2000
_PROPOSALS_A_WORKER = 20
# No candidate may take more of the time than this, unless the first took half as much. Its retraining would not fit.
_LARGEST_SHARE = 0.15


class OffCourseError(Exception):
    """Under another allowance, or with other workers, a resumed search has left the course that its journal records."""


@dataclass(frozen=True)
class Allowance:
    """A search ends after `steps` candidates or `seconds`, whichever comes first."""

    seconds: float = math.inf
    steps: int | None = None


class Evaluator(Generic[Candidate]):
    """The `CandidateEvaluator` of a real search."""

    def __init__(
        self, trainings: TrainingQueue[Candidate], costs: Costs[Candidate], energy: Energy, allowance: Allowance
    ) -> None:
        self._trainings, self._costs, self._energy, self._allowance = trainings, costs, energy, allowance
        self._known: dict[Hashable, Trial | Refusal] = {}
        self._history: dict[Candidate, float] = {}
        self._idle = 0

    def cost(self, candidate: Candidate) -> Cost:
        return self._costs.of(candidate)

    def history(self) -> dict[Candidate, float]:
        return self._history

    def trial(self, candidate: Candidate | None) -> Trial | None:
        entry = None if candidate is None else self._known.get(self.cost(candidate).key)
        return entry if isinstance(entry, Trial) else None

    def progress(self) -> float:
        """By steps where their number is given. The clock then changes the course only when time is running out."""
        spent_s, (seconds, steps) = self._trainings.spent_s, (self._allowance.seconds, self._allowance.steps)
        if self._idle > _MOST_IDLE_PROPOSALS or spent_s >= seconds or self._trainings.must_end:
            return 1.0
        return max(len(self._trainings.trials) / steps, 2 * spent_s / seconds - 1) if steps else spent_s / seconds

    def energies(self, proposals: Iterable[Proposal[Candidate]]) -> list[tuple[Proposal[Candidate], float | None]]:
        steps_left = (self._allowance.steps or math.inf) - len(self._trainings.trials)
        width, asked, wanted = min(self._trainings.width(), steps_left), [], {}
        for proposal in proposals:
            asked.append(proposal)
            self._idle += 1
            cost = self.cost(proposal.candidate)
            is_new = cost.allowed and cost.key not in self._known and cost.key not in wanted
            if is_new and self._energy(cost) <= proposal.ceiling and self._affords(proposal.candidate):
                wanted[cost.key] = Request(proposal.candidate, cost, self.trial(proposal.parent))
            if len(wanted) >= width or len(asked) > _PROPOSALS_A_WORKER * (width - 1):
                break
        if wanted:
            self._evaluate(list(wanted.values()))
        trials = [(proposal, self.trial(proposal.candidate)) for proposal in asked]
        return [(proposal, self._energy(trial) if trial else None) for proposal, trial in trials]

    def _affords(self, candidate: Candidate) -> bool:
        if not (trials := self._trainings.trials):
            return True
        seconds, forecast_s = self._allowance.seconds, self._trainings.forecast_s(candidate)
        most_s = max(_LARGEST_SHARE * seconds, 2 * trials[0].training_s)
        if forecast_s / 2 > seconds - self._trainings.spent_s:
            self._idle += _MOST_IDLE_PROPOSALS // 20  # Time is nearly up, and looking on would waste the rest.
            return False
        return forecast_s <= most_s or not self._trainings.task.trains

    def _evaluate(self, requests: Sequence[Request[Candidate]]) -> None:
        replayed = [self._trainings.replay(request.candidate) for request in requests]
        others = [] if all(replayed) else self._trainings.catch_up()
        self._learn([*filter(None, replayed), *others])
        if any(isinstance(entry, Trial) for entry in others):
            raise OffCourseError
        self._learn(self._trainings.run([r for r in requests if self.cost(r.candidate).key not in self._known]))

    def _learn(self, entries: Iterable[Trial | Refusal]) -> None:
        for entry in entries:
            candidate = self._trainings.task.space.parse(entry.architecture)
            self._known[self.cost(candidate).key] = entry
            self._history[candidate] = self._energy(entry) if isinstance(entry, Trial) else math.inf
            if isinstance(entry, Trial):
                self._idle = 0
