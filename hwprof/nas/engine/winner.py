"""Chooses a search's winner: the best network that meets the latency limit, as far as measurements tell."""

import statistics
from collections.abc import Sequence

from hwprof.nas.objectives import Energy, ranked
from hwprof.nas.results.journal import Journal, Trial


def contenders(retrained: Sequence[Trial], journal: Journal, energy: Energy) -> list[Trial]:
    """Those that can win, best first: the `retrained` within the limit or, if there are none, such candidates."""
    candidates = [trial for trial in journal.of(Trial) if not trial.final]
    return ranked(_within_limit(retrained, journal) or _within_limit(candidates, journal), energy)


def _within_limit(trials: Sequence[Trial], journal: Journal) -> list[Trial]:
    """A network that was not measured is taken to exceed its prediction as the measured ones do."""
    limit_ms, measured_ms = journal.settings["--max-latency"], journal.measured_ms
    measured = [trial for trial in journal.of(Trial) if trial.onnx in measured_ms]
    if limit_ms is None or not measured:
        return list(trials)
    ratio = max(statistics.median(measured_ms[trial.onnx] / trial.latency_ms for trial in measured), 1)
    by_architecture = {trial.architecture: measured_ms[trial.onnx] for trial in measured}

    def expected_ms(trial: Trial) -> float:
        return measured_ms.get(trial.onnx) or by_architecture.get(trial.architecture) or ratio * trial.latency_ms

    return [trial for trial in trials if expected_ms(trial) <= limit_ms]
