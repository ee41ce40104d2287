"""Retrains the best candidates on equal terms, and measures them."""

from collections.abc import Sequence
from typing import Any

from hwprof.budget import Budget
from hwprof.errors import HwprofError
from hwprof.nas.engine.training_queue import Request, TrainingQueue
from hwprof.nas.objectives import Energy, pareto_front, ranked
from hwprof.nas.results.journal import Journal, Measured, Trial
from hwprof.predictors.model.latency import FittedParameters
from hwprof.profiler.devices.registry import DeviceOptions, open_profile
from hwprof.profiler.measure import measure_on

# Loading a network and visiting it take at least this many calls, and more than the second many teach nothing new.
_FEWEST_CALLS, _MOST_CALLS = 3, 8
_LEAST_MEASURING_S = 0.5
_LONGEST_WAIT_S = 60.0


class Final:
    """Trains from scratch, as many as fit before the search's clock shows `seconds`."""

    def __init__(self, trainings: TrainingQueue[Any], seconds: float) -> None:
        self._trainings, self._seconds = trainings, seconds
        self._entries = trainings.replay_finalists()

    def contest(self, trials: Sequence[Trial], energy: Energy) -> list[Trial]:
        """All get one seed, and are returned with those of earlier runs. The winner then gets the task's others."""
        self._train([(trial, 0) for trial in trials])
        finalists = [entry for entry in self._entries if isinstance(entry, Trial) and not entry.repeat]
        seeds = range(1, self._trainings.task.seeds)
        self._train([(winner, repeat) for winner in ranked(finalists, energy)[:1] for repeat in seeds])
        return finalists

    def _train(self, wanted: Sequence[tuple[Trial, int]]) -> None:
        trainings, parse = self._trainings, self._trainings.task.space.parse
        done = {(entry.architecture, entry.repeat if isinstance(entry, Trial) else 0) for entry in self._entries}
        waiting = [
            Request(parse(trial.architecture), trial, final=True, repeat=repeat)
            for trial, repeat in wanted
            if (trial.architecture, repeat) not in done
        ]
        # Without the leader there would be no contest.
        while (fitting := list(filter(self._fits, waiting))) and (self._entries or fitting[0] is waiting[0]):
            chosen = fitting[: trainings.width()]
            self._entries += trainings.run(chosen)
            waiting = [request for request in waiting if request not in chosen]

    def _fits(self, request: Request[Any]) -> bool:
        return self._trainings.spent_s + self._trainings.forecast_s(request.candidate, final=True) <= self._seconds


def shortlist(trials: Sequence[Trial], energy: Energy, transfers: bool) -> list[Trial]:
    """The leaders and the ends of the front. Inherited weights favour late candidates, so the start is among them."""
    leaders, front = ranked(trials, energy), pareto_front(trials)
    start, middle = trials[:1] if transfers else [], front[len(front) // 2]
    return list(dict.fromkeys([leaders[0], *start, *leaders[:2], front[-1], front[0], *leaders[:3], middle, *leaders]))


def measure(
    trials: Sequence[Trial], journal: Journal, fitted: FittedParameters, options: DeviceOptions, left_s: float
) -> str:
    """The first of `trials`, as far as the time goes. Returns why the very first has no measurement, if it has none.

    Only a time from the device's fast state counts, since that is what `fitted` predicts.
    """
    chosen: list[Trial] = []
    for trial in trials:
        if trial.onnx not in journal.measured_ms and _seconds([*chosen, trial], _FEWEST_CALLS) <= left_s:
            chosen.append(trial)
        elif not chosen:
            return "the budget left no time for it."
    try:
        with open_profile(fitted.profile, options) as device:
            if differences := fitted.profile.differences(device.profile):
                return f"the predictor is for another device ({'; '.join(differences)})."
            clock = Budget(min(left_s, _seconds(chosen, _MOST_CALLS)))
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


def _seconds(trials: Sequence[Trial], calls: int) -> float:
    return sum(max(calls * trial.latency_ms / 1000, _LEAST_MEASURING_S) for trial in trials)
