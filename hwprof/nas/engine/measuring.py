"""Measures a search's networks on its device. Only a time from the fast state counts, as in a prediction."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hwprof.budget import Budget
from hwprof.errors import HwprofError
from hwprof.graph.sizes import FileToTime
from hwprof.nas.results.journal import Journal, Measured, Trial
from hwprof.nas.tasks.deployment import DISTURBED, Deployment, DeviceTimer, Measuring
from hwprof.predictors.model.parameters import FittedParameters
from hwprof.profiler.devices.base import DeviceOptions
from hwprof.profiler.devices.registry import open_profile
from hwprof.profiler.timing.interleaving import Timed, measure_on

# Loading a network and visiting it take at least this many calls.
_FEWEST_CALLS = 3
# More calls than these teach nothing new.
_MOST_CALLS = 8
_LEAST_MEASURING_S = 0.5
# How long measuring may wait for a disturbed device to become calm.
LONGEST_WAIT_S = 60.0


@contextmanager
def open_timer(fitted: FittedParameters, options: DeviceOptions, overtime_s: float) -> Iterator[DeviceTimer]:
    """Starts the predictor's device, or raises `HwprofError` with the reason why it is not here.

    Each measurement may wait `overtime_s` for calm.
    """
    with open_profile(fitted.profile, options) as device:
        if differences := fitted.profile.differences(device.profile):
            raise HwprofError(f"the predictor is for another device ({'; '.join(differences)}).")

        def on_device(files: Sequence[FileToTime], seconds: float) -> list[float | str]:
            results = measure_on(device, files, Budget(seconds), overtime_s=overtime_s, level_ms=fitted.fast_level_ms)
            return [_fast_state_ms(result) for result in results]

        yield on_device


def measure_trials(
    trials: Sequence[Trial], journal: Journal, deployment: Deployment[Any], options: DeviceOptions, left_s: float
) -> str:
    """Measures as many of `trials` as fit in `left_s`, the earlier ones first, and writes their times in the journal.

    Returns:
        Why the first trial got no measurement, or an empty string if it got one.
    """
    chosen: list[Trial] = []
    for trial in trials:
        if trial.onnx not in journal.measured_ms and _measuring_s([*chosen, trial], _FEWEST_CALLS) <= left_s:
            chosen.append(trial)
        elif not chosen:
            return "the budget left no time for it."
    seconds = min(left_s, _measuring_s(chosen, _MOST_CALLS))
    overtime_s = min(left_s - seconds, LONGEST_WAIT_S)
    try:
        with open_timer(deployment.latency_model.parameters, options, overtime_s) as on_device:
            request = Measuring(
                files=[journal.folder / trial.onnx for trial in chosen],
                architectures=[trial.architecture for trial in chosen],
                on_device=on_device,
                seconds=seconds,
                most_seconds=seconds + overtime_s,
            )
            outcomes = deployment.measure(request)
    except HwprofError as error:
        return str(error)
    for trial, outcome in zip(chosen, outcomes, strict=True):
        if not isinstance(outcome, str):
            journal.append(Measured(trial.onnx, outcome))
    return outcomes[0] if isinstance(outcomes[0], str) else ""


def _fast_state_ms(result: Timed | HwprofError) -> float | str:
    """Returns a measurement's time, or why it has none that counts."""
    if isinstance(result, HwprofError):
        return str(result)
    measurement = result.measurement
    return measurement.latency_ms if measurement.saw_fast_state else f"{DISTURBED} Run `hwprof measure` on it."


def _measuring_s(trials: Sequence[Trial], calls: int) -> float:
    """Returns about how long it takes to measure the trials with `calls` calls each."""
    return sum(max(calls * trial.latency_ms / 1000, _LEAST_MEASURING_S) for trial in trials)
