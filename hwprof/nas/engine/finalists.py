"""Chooses the best candidates as finalists, trains them further or afresh, and measures them."""

import math
from collections.abc import Sequence
from itertools import dropwhile
from operator import attrgetter
from typing import Any

from hwprof.budget import Budget
from hwprof.errors import HwprofError
from hwprof.nas.engine.training_queue import Request, TrainingQueue
from hwprof.nas.objectives import Energy, pareto_front, ranked
from hwprof.nas.results.journal import Journal, Measured, Refusal, Trial
from hwprof.nas.tasks.deployment import DISTURBED, Deployment, Measuring
from hwprof.profiler.devices.base import DeviceOptions
from hwprof.profiler.devices.registry import open_profile
from hwprof.profiler.measure import measure_on
from hwprof.profiler.timing.summary import Measurement

# Loading a network and visiting it take at least this many calls.
_FEWEST_CALLS = 3
# More calls than these teach nothing new.
_MOST_CALLS = 8
_LEAST_MEASURING_S = 0.5
# How long measuring may wait for a disturbed device to become calm.
_LONGEST_WAIT_S = 60.0
# In each round of successive halving, how many times as long as a candidate a finalist trains on.
_ROUND_LENGTHS = (2, 5)
# The first round ends by this share of the time for both.
_FIRST_ROUND_SHARE = 0.6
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


def measure(
    trials: Sequence[Trial], journal: Journal, deployment: Deployment[Any], options: DeviceOptions, left_s: float
) -> str:
    """Measures as many of `trials` as fit in `left_s`, the earlier ones first, and writes their times in the journal.

    Only a time from the device's fast state counts, since that is what was predicted.

    Returns:
        Why the first trial got no measurement, or an empty string if it got one.
    """
    fitted = deployment.latency_model.parameters
    chosen: list[Trial] = []
    for trial in trials:
        if trial.onnx not in journal.measured_ms and _measuring_s([*chosen, trial], _FEWEST_CALLS) <= left_s:
            chosen.append(trial)
        elif not chosen:
            return "the budget left no time for it."
    try:
        with open_profile(fitted.profile, options) as device:
            if differences := fitted.profile.differences(device.profile):
                return f"the predictor is for another device ({'; '.join(differences)})."
            clock = Budget(min(left_s, _measuring_s(chosen, _MOST_CALLS)))
            files = [journal.folder / trial.onnx for trial in chosen]
            overtime_s = min(left_s - clock.seconds, _LONGEST_WAIT_S)

            def on_device() -> list[float | str]:
                results = measure_on(device, files, {}, clock, overtime_s=overtime_s, level_ms=fitted.fast_level_ms)
                return [_fast_state_ms(result) for result in results]

            request = Measuring(files=files, on_device=on_device, most_seconds=clock.seconds + overtime_s)
            outcomes = deployment.measure(request)
    except HwprofError as error:
        return str(error)
    for trial, outcome in zip(chosen, outcomes, strict=True):
        if not isinstance(outcome, str):
            journal.append(Measured(trial.onnx, outcome))
    return outcomes[0] if isinstance(outcomes[0], str) else ""


def _fast_state_ms(result: Measurement | HwprofError) -> float | str:
    """Returns a measurement's time, or why it has none that counts."""
    if isinstance(result, HwprofError):
        return str(result)
    return result.latency_ms if result.saw_fast_state else f"{DISTURBED} Run `hwprof measure` on it."


def _measuring_s(trials: Sequence[Trial], calls: int) -> float:
    """Returns about how long it takes to measure the trials with `calls` calls each."""
    return sum(max(calls * trial.latency_ms / 1000, _LEAST_MEASURING_S) for trial in trials)
