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
# A proposal that there is no time left for counts as this many idle ones, since looking on would waste the rest.
_LATE_PROPOSAL_WEIGHT = _MOST_IDLE_PROPOSALS // 20
# How many proposals a round may look at to find work for each worker after the first.
_PROPOSALS_PER_WORKER = 20
# No candidate may take more of the time than this, unless the first took half as much. Its retraining would not fit.
_LARGEST_TIME_SHARE = 0.15
_CLEARLY_OVER_LOAD = 1.1


class ReplayDivergedError(Exception):
    """A resumed search has made other choices than its journal records, as with another allowance or other workers."""


@dataclass(frozen=True)
class Allowance:
    """What a strategy may spend. It ends after `steps` candidates or `seconds`, whichever comes first."""

    seconds: float = math.inf
    steps: int | None = None


class Evaluator(Generic[Candidate]):
    """The `CandidateEvaluator` of a real search, which gets energies from the journal or by training."""

    def __init__(
        self, trainings: TrainingQueue[Candidate], costs: Costs[Candidate], energy: Energy, allowance: Allowance
    ) -> None:
        self._trainings = trainings
        self._costs = costs
        self._energy = energy
        self._allowance = allowance
        # What became of each network, by the key of its cost.
        self._known: dict[Hashable, Trial | Refusal] = {}
        self._history: dict[Candidate, float] = {}
        self._idle_proposals = 0

    def cost(self, candidate: Candidate) -> Cost:
        return self._costs.of(candidate)

    def history(self) -> dict[Candidate, float]:
        return self._history

    def trial(self, candidate: Candidate | None) -> Trial | None:
        """Returns the training of the candidate's network, if it has had one."""
        entry = None if candidate is None else self._known.get(self.cost(candidate).key)
        return entry if isinstance(entry, Trial) else None

    def progress(self) -> float:
        """Returns the share of the allowance that is spent.

        It goes by the steps where their number is given. The clock then changes a strategy's choices only when time is
        running out: it counts from 0 at half of the time to 1 at the end.
        """
        spent_s = self._trainings.spent_s
        seconds = self._allowance.seconds
        if self._idle_proposals > _MOST_IDLE_PROPOSALS or spent_s >= seconds or self._trainings.must_end:
            return 1.0
        if not self._allowance.steps:
            return spent_s / seconds
        return max(len(self._trainings.trials) / self._allowance.steps, 2 * spent_s / seconds - 1)

    def energies(self, proposals: Iterable[Proposal[Candidate]]) -> list[tuple[Proposal[Candidate], float | None]]:
        steps_left = (self._allowance.steps or math.inf) - len(self._trainings.trials)
        width = min(self._trainings.width(), steps_left)
        taken: list[Proposal[Candidate]] = []
        requests: dict[Hashable, Request[Candidate]] = {}
        for proposal in proposals:
            taken.append(proposal)
            self._idle_proposals += 1
            cost = self.cost(proposal.candidate)
            is_new = cost.key not in self._known and cost.key not in requests
            if is_new and self._is_worth_training(proposal, cost):
                requests[cost.key] = Request(proposal.candidate, cost, parent=self.trial(proposal.parent))
            if len(requests) >= width or len(taken) > _PROPOSALS_PER_WORKER * (width - 1):
                break
        if requests:
            self._evaluate(list(requests.values()))
        return [(proposal, self._known_energy(proposal.candidate)) for proposal in taken]

    def _known_energy(self, candidate: Candidate) -> float | None:
        trial = self.trial(candidate)
        return self._energy(trial) if trial else None

    def _is_worth_training(self, proposal: Proposal[Candidate], cost: Cost) -> bool:
        # One that is within its limits but fails the gate could be taken for a winner.
        is_wanted = cost.allowed or (proposal.for_front and _CLEARLY_OVER_LOAD < cost.load < math.inf)
        return is_wanted and self._energy(cost) <= proposal.ceiling and self._has_time_for(proposal.candidate)

    def _has_time_for(self, candidate: Candidate) -> bool:
        trials = self._trainings.trials
        if not trials:
            return True
        seconds = self._allowance.seconds
        forecast_s = self._trainings.forecast_s(candidate)
        if forecast_s / 2 > seconds - self._trainings.spent_s:
            self._idle_proposals += _LATE_PROPOSAL_WEIGHT
            return False
        longest_s = max(_LARGEST_TIME_SHARE * seconds, 2 * trials[0].training_s)
        return forecast_s <= longest_s or not self._trainings.task.trains

    def _evaluate(self, requests: Sequence[Request[Candidate]]) -> None:
        """Takes the results from the journal where it has them, and trains the rest.

        Raises:
            ReplayDivergedError: If a training is needed while the journal still held trials that nobody asked for.
        """
        replayed = [self._trainings.replay(request.candidate) for request in requests]
        not_asked_for = [] if all(replayed) else self._trainings.catch_up()
        self._remember([*filter(None, replayed), *not_asked_for])
        if any(isinstance(entry, Trial) for entry in not_asked_for):
            raise ReplayDivergedError
        unknown = [request for request in requests if self.cost(request.candidate).key not in self._known]
        self._remember(self._trainings.run(unknown))

    def _remember(self, entries: Iterable[Trial | Refusal]) -> None:
        for entry in entries:
            candidate = self._trainings.task.space.parse(entry.architecture)
            self._known[self.cost(candidate).key] = entry
            if isinstance(entry, Trial):
                self._history[candidate] = self._energy(entry)
                self._idle_proposals = 0
            else:
                self._history[candidate] = math.inf
