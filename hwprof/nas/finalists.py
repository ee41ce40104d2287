"""Retrains the best candidates on equal terms, and measures them."""

from collections.abc import Sequence
from typing import Any

from hwprof.budget import Budget
from hwprof.errors import HwprofError
from hwprof.nas.journal import Journal, Measured, Trial
from hwprof.nas.objectives import Energy, pareto_front, ranked
from hwprof.nas.trainings import Trainings
from hwprof.profile import Profile
from hwprof.profiler.kinds import DeviceOptions, open_profile
from hwprof.profiler.measurement import measure_on

MOST_FINALISTS = 8
# Loading a network and visiting it take at least this many calls, and more than the second many teach nothing new.
_FEWEST_CALLS, _MOST_CALLS = 3, 8
_LEAST_MEASURING_S = 0.5


def retrain(trainings: Trainings[Any], energy: Energy, transfers: bool, seconds: float, most: int) -> list[Trial]:
    """From scratch, with one seed, as many as fit before the search's clock shows `seconds`."""
    finalists = trainings.replay_finalists()
    for trial in shortlist(trainings.trials, energy, transfers)[:most]:
        if any(finalist.architecture == trial.architecture for finalist in finalists):
            continue
        candidate = trainings.task.space.parse(trial.architecture)
        fits = trainings.spent_s + trainings.forecast_s(candidate, final=True) <= seconds
        if fits and isinstance(entry := trainings.run(candidate, trial.latency_ms, None, final=True), Trial):
            finalists.append(entry)
        elif not finalists:
            break  # Without the leader there would be no contest.
    return finalists


def shortlist(trials: Sequence[Trial], energy: Energy, transfers: bool) -> list[Trial]:
    """The leaders and the ends of the front. Inherited weights favour late candidates, so the start is among them."""
    leaders, front = ranked(trials, energy), pareto_front(trials)
    start, middle = trials[:1] if transfers else [], front[len(front) // 2]
    return list(dict.fromkeys([leaders[0], *start, *leaders[:2], front[-1], front[0], *leaders[:3], middle, *leaders]))


def measure(trials: Sequence[Trial], journal: Journal, profile: Profile, options: DeviceOptions, left_s: float) -> str:
    """The first of `trials`, as far as the time goes. Returns why the very first has no measurement, if it has none."""
    if trials[0].onnx in journal.measured_ms:
        return ""
    chosen: list[Trial] = []
    for trial in trials:
        if trial.onnx not in journal.measured_ms and _seconds([*chosen, trial], _FEWEST_CALLS) <= left_s:
            chosen.append(trial)
        elif not chosen:
            return "the budget left no time for it."
    try:
        with open_profile(profile, options) as device:
            if differences := profile.differences(device.profile):
                return f"the predictor is for another device ({'; '.join(differences)})."
            clock = Budget(min(left_s, _seconds(chosen, _MOST_CALLS)))
            results = measure_on(device, [journal.folder / trial.onnx for trial in chosen], {}, clock)
    except HwprofError as error:
        return str(error)
    for trial, result in zip(chosen, results, strict=True):
        if not isinstance(result, HwprofError):
            journal.append(Measured(trial.onnx, result.latency_ms))
    return str(results[0]) if isinstance(results[0], HwprofError) else ""


def _seconds(trials: Sequence[Trial], calls: int) -> float:
    return sum(max(calls * trial.latency_ms / 1000, _LEAST_MEASURING_S) for trial in trials)
