"""Chooses the best candidates as finalists, and trains them further or afresh."""

import math
from collections.abc import Sequence
from itertools import dropwhile
from operator import attrgetter
from typing import Any

from hwprof.nas.engine.training_queue import Request, TrainingQueue
from hwprof.nas.objectives import Energy, pareto_front, ranked
from hwprof.nas.results.journal import Measured, Refusal, Trial

# In each round of successive halving, how many times as long as a candidate a finalist trains on.
_ROUND_LENGTHS = (2, 5)
# The first round ends by this share of the time for both.
_FIRST_ROUND_SHARE = 0.6
# A leader is finished again only if that can take this many times as long as before.
_LONGER_FINISH_RATIO = 1.5
# One in so many of the first round's finalists reaches the second.
_SURVIVOR_RATIO = 3


def shortlist(trials: Sequence[Trial], energy: Energy, transfers: bool) -> list[Trial]:
    """Returns the trials in the order in which they become finalists: the leaders and the front's ends come first.

    Inherited weights favour late candidates, so with `transfers` the start is among the first.
    """
    leaders = ranked(trials, energy)
    front = pareto_front(trials)
    start = trials[:1] if transfers else []
    most_accurate = front[-1]
    fastest = front[0]
    middle = front[len(front) // 2]
    in_order = [leaders[0], *start, *leaders[:2], most_accurate, fastest, *leaders[:3], middle, *leaders]
    return list(dict.fromkeys(in_order))


class FinalRound:
    """Trains finalists from scratch, as many as fit before the search's clock shows `deadline_s`."""

    def __init__(self, trainings: TrainingQueue[Any], deadline_s: float) -> None:
        self._trainings = trainings
        self._deadline_s = deadline_s
        self._entries = trainings.replay_finalists()

    def contest(self, trials: Sequence[Trial], energy: Energy) -> list[Trial]:
        """Retrains the trials with one seed, and returns them with the finalists that the journal held already.

        The best is then trained with the task's other seeds too.
        """
        self._train([(trial, 0) for trial in trials])
        finalists = [entry for entry in self._entries if isinstance(entry, Trial) and not entry.repeat]
        if finalists:
            best = ranked(finalists, energy)[0]
            self._train([(best, repeat) for repeat in range(1, self._trainings.task.seeds)])
        return finalists

    def _train(self, wanted: Sequence[tuple[Trial, int]]) -> None:
        """Trains each network with its `repeat`, unless that has been done or there is no time for it."""
        space = self._trainings.task.space
        done = {(entry.architecture, entry.repeat if isinstance(entry, Trial) else 0) for entry in self._entries}
        waiting = [
            Request(space.parse(trial.architecture), cost=trial, final=True, repeat=repeat)
            for trial, repeat in wanted
            if (trial.architecture, repeat) not in done
        ]
        _train_what_fits(self._trainings, waiting, self._deadline_s, self._entries)


class HalvingRounds:
    """Trains finalists on from their weights, and the best of them longer still, between two times of the clock."""

    def __init__(self, trainings: TrainingQueue[Any], start_s: float, deadline_s: float) -> None:
        self._trainings = trainings
        # A search whose budget was raised has spent time on an earlier contest too.
        earlier = dropwhile(attrgetter("final"), reversed(trainings.journal.of(Trial)))
        start_s += sum(trial.seconds for trial in earlier if trial.final)
        self._first_deadline_s = (1 - _FIRST_ROUND_SHARE) * start_s + _FIRST_ROUND_SHARE * deadline_s
        self._deadline_s = deadline_s
        self._entries = trainings.replay_finalists()

    def contest(self, trials: Sequence[Trial], energy: Energy) -> list[Trial]:
        """Returns the longest training of each finalist, those in the journal included."""
        first_length, second_length = _ROUND_LENGTHS
        survivors = ranked(self._round(trials, first_length, self._first_deadline_s), energy)
        self._round(survivors[: math.ceil(len(survivors) / _SURVIVOR_RATIO)], second_length, self._deadline_s)
        finalists = sorted((entry for entry in self._entries if isinstance(entry, Trial)), key=attrgetter("updates"))
        return list({trial.architecture: trial for trial in finalists}.values())

    def _round(self, trials: Sequence[Trial], length: int, deadline_s: float) -> list[Trial]:
        """Trains on as many of the trials as there is time for, the earlier first, and returns the round's results."""
        trainings = self._trainings
        continued = {entry.parent for entry in self._entries if isinstance(entry, Trial)}
        failed = {entry.architecture for entry in self._entries if not isinstance(entry, Trial)}
        waiting = [
            Request(trainings.task.space.parse(trial.architecture), trial, parent=trial, final=True, length=length)
            for trial in trials
            if trial.onnx not in continued and trial.architecture not in failed
        ]
        _train_what_fits(trainings, waiting, deadline_s, self._entries)
        updates = length * trainings.journal.updates
        return [entry for entry in self._entries if isinstance(entry, Trial) and entry.updates == updates]


def finish_leader(trainings: TrainingQueue[Any], leader: Trial | None, deadline_s: float) -> list[Trial]:
    """Gives one candidate all the time until `deadline_s`, and returns the finalists, those of the journal included.

    Training changes only its weights, so it keeps the candidate's measurement.
    """
    journal = trainings.journal
    finalists = [entry for entry in trainings.replay_finalists() if isinstance(entry, Trial)]
    if leader is None:
        return finalists
    candidate = trainings.task.space.parse(leader.architecture)
    left_s = deadline_s - trainings.spent_s - trainings.unrecorded_s
    longest_s = max(trial.training_s for trial in (leader, *finalists) if trial.architecture == leader.architecture)
    if left_s > _LONGER_FINISH_RATIO * longest_s:
        length = max(int(left_s / trainings.forecast_s(candidate, True, 1)), 1) if math.isfinite(left_s) else None
        request = Request(candidate, leader, parent=leader, final=True, length=length, seconds=left_s)
        entries = trainings.run([request], here=True)  # A worker would have only its share of the cores.
        finalists += [entry for entry in entries if isinstance(entry, Trial)]
    if measured_ms := journal.measured_ms.get(leader.onnx):
        for finalist in finalists:
            if finalist.architecture == leader.architecture and finalist.onnx not in journal.measured_ms:
                journal.append(Measured(finalist.onnx, measured_ms))
    return finalists


def _train_what_fits(
    trainings: TrainingQueue[Any], waiting: Sequence[Request[Any]], deadline_s: float, entries: list[Trial | Refusal]
) -> None:
    """Trains the finalists that can end by `deadline_s`, the earlier first, and adds their results to `entries`."""

    def fits(request: Request[Any]) -> bool:
        return trainings.spent_s + trainings.forecast_s(request.candidate, True, request.length) <= deadline_s

    while fitting := [request for request in waiting if fits(request)]:
        if not entries and fitting[0] is not waiting[0]:
            break  # Without the leader there would be no contest.
        chosen = fitting[: trainings.width()]
        entries += trainings.run(chosen)
        waiting = [request for request in waiting if request not in chosen]
