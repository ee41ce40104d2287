"""Turns a search's trials and result into the plain data that its plots take, for the search and for the report."""

import math
from collections.abc import Sequence

from hwprof.nas.objectives import ENERGIES
from hwprof.nas.results.journal import Trial
from hwprof.nas.results.result import Addition, Network, SearchResult
from hwprof.plots.search import FrontPlot, GrowthPlot, Point


def front_plot(
    candidates: Sequence[Trial], result: SearchResult, limit_ms: float | None, error_label: str
) -> FrontPlot:
    """Returns the data for the plot of error against latency."""
    return FrontPlot(
        device=result.device,
        frame=result.frame,
        source=result.source,
        error_label=error_label,
        limit_ms=limit_ms,
        candidates=[_point(trial) for trial in candidates],
        finalists=[_point(network) for network in result.finalists],
        front=[_point(network) for network in result.front],
        start=_point(result.start) if result.start else None,
        best=_point(result.best) if result.best else None,
        measured=[(_point(network), network.measured_ms) for network in result.shown if network.measured_ms],
    )


def growth_plot(start: Trial, result: SearchResult) -> GrowthPlot:
    """Returns the data for the plot of the greedy runs. `start` is their first network, as a candidate."""
    return GrowthPlot(
        source=result.source,
        start=_point(start),
        runs={run.ratio: [_point(addition) for addition in run.additions] for run in result.runs},
        spread=result.best.spread if result.best else None,
    )


def _point(network: Trial | Network | Addition) -> Point:
    return Point(network.latency_ms, network.accuracy)


def plotted_energies(candidates: Sequence[Trial], result: SearchResult, limit_ms: float | None) -> list[float]:
    """Returns the candidates' energies. That of one over the limit, which was trained for the front, is infinite."""
    energy = ENERGIES[result.energy]
    return [math.inf if limit_ms and trial.latency_ms > limit_ms else energy(trial) for trial in candidates]
