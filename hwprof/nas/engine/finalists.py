"""Chooses the best candidates as finalists, retrains them on equal terms, and measures them."""

from collections.abc import Sequence
from typing import Any

from hwprof.budget import Budget
from hwprof.errors import HwprofError
from hwprof.nas.engine.training_queue import Request, TrainingQueue
from hwprof.nas.objectives import Energy, pareto_front, ranked
from hwprof.nas.results.journal import Journal, Measured, Trial
from hwprof.predictors.model.parameters import FittedParameters
from hwprof.profiler.devices.base import DeviceOptions
from hwprof.profiler.devices.registry import open_profile
from hwprof.profiler.measure import measure_on

# Loading a network and visiting it take at least this many calls.
_FEWEST_CALLS = 3
# More calls than these teach nothing new.
_MOST_CALLS = 8
_LEAST_MEASURING_S = 0.5
# How long measuring may wait for a disturbed device to become calm.
_LONGEST_WAIT_S = 60.0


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
        while fitting := [request for request in waiting if self._fits(request)]:
            if not self._entries and fitting[0] is not waiting[0]:
                break  # Without the leader there would be no contest.
            chosen = fitting[: self._trainings.width()]
            self._entries += self._trainings.run(chosen)
            waiting = [request for request in waiting if request not in chosen]

    def _fits(self, request: Request[Any]) -> bool:
        return self._trainings.spent_s + self._trainings.forecast_s(request.candidate, final=True) <= self._deadline_s


def measure(
    trials: Sequence[Trial], journal: Journal, fitted: FittedParameters, options: DeviceOptions, left_s: float
) -> str:
    """Measures as many of `trials` as fit in `left_s`, the earlier ones first, and writes their times in the journal.

    Only a time from the device's fast state counts, since that is what `fitted` predicts.

    Returns:
        Why the first trial got no measurement, or an empty string if it got one.
    """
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
            results = measure_on(device, files, {}, clock, overtime_s=overtime_s, level_ms=fitted.fast_level_ms)
    except HwprofError as error:
        return str(error)
    for trial, result in zip(chosen, results, strict=True):
        if not isinstance(result, HwprofError) and result.saw_fast_state:
            journal.append(Measured(trial.onnx, result.latency_ms))
    if isinstance(results[0], HwprofError):
        return str(results[0])
    return "" if results[0].saw_fast_state else "the device was disturbed throughout. Run `hwprof measure` on it."


def _measuring_s(trials: Sequence[Trial], calls: int) -> float:
    """Returns about how long it takes to measure the trials with `calls` calls each."""
    return sum(max(calls * trial.latency_ms / 1000, _LEAST_MEASURING_S) for trial in trials)
