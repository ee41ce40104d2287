"""Chooses a search's winner: the best network that meets the latency limit, as far as measurements tell."""

import statistics
from collections.abc import Sequence
from typing import Any

from hwprof.nas.engine.measuring import measure_trials
from hwprof.nas.engine.training_queue import TrainingQueue
from hwprof.nas.objectives import Energy, ranked
from hwprof.nas.results.file import candidates_of
from hwprof.nas.results.journal import Journal, Trial
from hwprof.nas.tasks.deployment import Deployment
from hwprof.profiler.devices.base import DeviceOptions

# Measuring may take a search this far, as a share of its budget, less the time that is kept for the result and plots.
_MEASURING_BUDGET_SHARE = 1.05
_SUMMING_UP_S = 5.0
# Energies within this ratio differ by less than another seed would make them.
_AS_GOOD_RATIO = 1.05


def contenders(retrained: Sequence[Trial], journal: Journal, energy: Energy, headroom: float = 0.0) -> list[Trial]:
    """Returns the networks that can win, best first.

    They are the `retrained` ones within the latency limit or, if there are none, the candidates within it. Of those
    that are about as good as the best, one that leaves the share `headroom` of the limit free comes first.
    """
    within = ranked(_within_limit(retrained, journal, 1) or _within_limit(candidates_of(journal), journal, 1), energy)
    as_good = [trial for trial in within if energy(trial) <= _AS_GOOD_RATIO * energy(within[0])]
    return list(dict.fromkeys([*_within_limit(as_good, journal, 1 - headroom), *within]))


def measure_winner(
    trainings: TrainingQueue[Any],
    retrained: Sequence[Trial],
    *,
    energy: Energy,
    deployment: Deployment[Any],
    device_options: DeviceOptions,
    budget_s: float,
) -> list[str]:
    """Measures the leading contenders, and goes on for as long as that leaves a winner that was not measured.

    The measurements go into the journal. Returns a warning if the winner could not be measured.
    """
    journal = trainings.journal
    while True:
        leaders = contenders(retrained, journal, energy, deployment.headroom)[: trainings.task.most_finalists]
        if not leaders or leaders[0].onnx in journal.measured_ms:
            return []
        left_s = _MEASURING_BUDGET_SHARE * budget_s - trainings.spent_s - trainings.unrecorded_s - _SUMMING_UP_S
        if reason := measure_trials(leaders, journal, deployment, device_options, left_s):
            return [f"The best network was not measured: {reason}"]


def _within_limit(trials: Sequence[Trial], journal: Journal, share: float) -> list[Trial]:
    """Returns the trials that keep within a share of the latency limit, and within the other limits.

    A network that was not measured is taken to exceed its prediction as the measured ones do.
    """
    trials = list(filter(journal.meets_count_limits, trials))
    limit_ms = journal.settings["--max-latency"]
    ms_by_file = journal.measured_ms
    measured = [trial for trial in journal.of(Trial) if trial.onnx in ms_by_file]
    if limit_ms is None:
        return list(trials)
    slowdown = max(statistics.median([ms_by_file[trial.onnx] / trial.latency_ms for trial in measured] or [1]), 1)
    ms_by_architecture = {trial.architecture: ms_by_file[trial.onnx] for trial in measured}

    def expected_ms(trial: Trial) -> float:
        return ms_by_file.get(trial.onnx) or ms_by_architecture.get(trial.architecture) or slowdown * trial.latency_ms

    return [trial for trial in trials if expected_ms(trial) <= share * limit_ms]
