"""Plots of a search's progress and results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hwprof.plots.figures import GUESSED_MARK, TIMED_MARK, save, use_logarithmic_times

_FIGURE_INCHES = (7, 4.6)
_GRID_ALPHA = 0.3
# The limit is drawn only below this many times the slowest candidate, so that it does not squeeze the points.
_FARTHEST_LIMIT_RATIO = 3
# Latencies that span this ratio get a logarithmic axis.
_LOGARITHMIC_RATIO = 8
_RUN_MARKERS = "osD^"
_BAR_WIDTH = 0.4


class Point(NamedTuple):
    """A network's predicted latency, and its accuracy as a fraction."""

    latency_ms: float
    accuracy: float


@dataclass(frozen=True)
class FrontPlot:
    """The data for a plot of error against predicted latency.

    Attributes:
        device: The name of the profile that the latencies are for.
        frame: The height and width that they are predicted at, if the task has such.
        source: Where the predictor's rows came from.
        error_label: The label of the vertical axis.
        limit_ms: The latency limit, if there is one.
        candidates: Every candidate that was trained.
        finalists: The networks that were retrained.
        front: The Pareto front, fastest first.
        start: The network that a greedy search grew from.
        best: The winner.
        measured: The networks that were measured, each with its measured latency.
    """

    device: str
    frame: tuple[int, int] | None
    source: str
    error_label: str
    limit_ms: float | None
    candidates: list[Point]
    finalists: list[Point]
    front: list[Point]
    start: Point | None
    best: Point | None
    measured: list[tuple[Point, float]]


@dataclass(frozen=True)
class GrowthPlot:
    """The data for a plot of greedy runs.

    Attributes:
        source: Where the predictor's rows came from.
        start: The network that every run grew from.
        runs: Each run's networks after the start, by the name of its ratio.
        spread: The standard deviation of the winner's accuracy over seeds, if that is known.
    """

    source: str
    start: Point
    runs: dict[str, list[Point]]
    spread: float | None


def front_figure(plot: FrontPlot) -> Figure:
    """Returns the plot of error against latency. Hollow marks are predictions, and filled ones measurements."""
    figure = Figure(figsize=_FIGURE_INCHES, layout="constrained")
    axes = figure.add_subplot(ylabel=plot.error_label)
    size = f", {plot.frame[0]}×{plot.frame[1]}" if plot.frame else ""
    axes.set_title(f"Networks for {plot.device}{size}", parse_math=False)
    axes.set_xlabel(_latency_label(plot.source))

    def draw(points: Sequence[Point], style: str, **options: Any) -> None:
        axes.plot(_latencies(points), _error_percentages(points), style, **options)

    draw(plot.candidates, "o", color="0.65", fillstyle="none", label="candidates")
    if plot.finalists:
        draw(plot.finalists, "s", label="finalists, trained longer", **GUESSED_MARK)
    if plot.start:
        draw([plot.start], "^", markersize=12, label="the start network", **GUESSED_MARK)
    draw(plot.front, "-", drawstyle="steps-post", label="Pareto front", **GUESSED_MARK)
    if plot.best:
        draw([plot.best], "*", markersize=18, label="the winner", **GUESSED_MARK)
    if plot.measured:
        predicted = [point for point, _ in plot.measured]
        measured_ms = [latency_ms for _, latency_ms in plot.measured]
        errors = _error_percentages(predicted)
        axes.hlines(errors, _latencies(predicted), measured_ms, color="0.5", linestyle=":", linewidth=1)
        axes.plot(measured_ms, errors, "D", markersize=5, label="the same, measured", **TIMED_MARK)
    if plot.limit_ms and plot.limit_ms < _FARTHEST_LIMIT_RATIO * max(_latencies(plot.candidates)):
        axes.axvline(plot.limit_ms, color="C3", linestyle="--", label="latency limit")
    if max(_latencies(plot.candidates)) > _LOGARITHMIC_RATIO * min(_latencies(plot.candidates)):
        use_logarithmic_times(axes)
    axes.grid(alpha=_GRID_ALPHA)
    figure.legend(fontsize="small", loc="outside lower center", ncols=2)
    return figure


def energy_figure(groups: Mapping[str, Sequence[Sequence[float]]], label: str, dots: Sequence[float] = ()) -> Figure:
    """Returns the plot of the lowest energy so far, with a line for each group's median and a band for its range.

    Args:
        groups: For each name, the energies of each seed's candidates, in the order of their training.
        label: The label of the vertical axis.
        dots: The energies of one search, to be drawn candidate by candidate.
    """
    figure = Figure(figsize=_FIGURE_INCHES, layout="constrained")
    axes = figure.add_subplot(title="The best candidate so far", xlabel="candidates trained", ylabel=label)
    for name, seeds in groups.items():
        length = max(map(len, seeds))
        steps = np.arange(1, length + 1)
        lowest = np.array([_lowest_so_far(energies, length) for energies in seeds])
        line_label = f"{name}: median and range of {len(seeds)} seeds" if len(seeds) > 1 else name
        (line,) = axes.plot(steps, np.median(lowest, axis=0), drawstyle="steps-post", label=line_label)
        axes.fill_between(
            steps, lowest.min(axis=0), lowest.max(axis=0), step="post", color=line.get_color(), alpha=0.15
        )
    if dots:
        axes.plot(range(1, len(dots) + 1), dots, "o", color="0.6", markersize=4, label="this search's candidates")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(alpha=_GRID_ALPHA)
    axes.legend(fontsize="small")
    return figure


def growth_figure(plot: GrowthPlot) -> Figure:
    """Returns the plot of each greedy run's accuracy against its latency, element by element."""
    figure = Figure(figsize=_FIGURE_INCHES, layout="constrained")
    axes = figure.add_subplot(title="Each greedy run, one element a dot", ylabel="accuracy as a candidate (%)")
    axes.set_xlabel(_latency_label(plot.source))
    for (ratio, grown), marker in zip(plot.runs.items(), _RUN_MARKERS, strict=False):
        points = [plot.start, *grown]
        accuracies = [100 * point.accuracy for point in points]
        axes.plot(_latencies(points), accuracies, marker=marker, fillstyle="none", label=f"gain, {ratio}")
    if plot.spread:
        axes.errorbar(
            plot.start.latency_ms,
            100 * plot.start.accuracy,
            yerr=100 * plot.spread,
            color="0.3",
            capsize=4,
            linestyle="none",
            label="the winner's spread over seeds",
        )
    axes.grid(alpha=_GRID_ALPHA)
    axes.legend(fontsize="small")
    return figure


def plot_operations(everywhere: Mapping[str, int], in_best: Mapping[str, int], path: Path) -> None:
    """Saves a bar chart of how often each operation is chosen, in all candidates and in the best network.

    Both mappings have the same operations, in the same order.
    """
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    axes = figure.add_subplot(title="How often each operation is chosen", ylabel="share of the active nodes (%)")
    places = np.arange(len(everywhere))
    axes.bar(places - _BAR_WIDTH / 2, _percentages(everywhere), _BAR_WIDTH, label="all candidates")
    axes.bar(places + _BAR_WIDTH / 2, _percentages(in_best), _BAR_WIDTH, label="the best network")
    axes.set_xticks(places, list(everywhere), rotation=60, ha="right", rotation_mode="anchor")
    axes.grid(axis="y", alpha=_GRID_ALPHA)
    axes.legend()
    save(figure, path)


def _latency_label(source: str) -> str:
    return f"predicted latency (ms), from {source} rows"


def _latencies(points: Sequence[Point]) -> list[float]:
    return [point.latency_ms for point in points]


def _error_percentages(points: Sequence[Point]) -> list[float]:
    return [100 * (1 - point.accuracy) for point in points]


def _lowest_so_far(energies: Sequence[float], length: int) -> np.ndarray:
    """Returns the running minimum. A search that is shorter than `length` stays at its last value."""
    return np.pad(np.minimum.accumulate(energies), (0, length - len(energies)), "edge")


def _percentages(counts: Mapping[str, int]) -> np.ndarray:
    return 100 * np.array(list(counts.values())) / max(sum(counts.values()), 1)
