"""Pictures of a search's course and results."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hwprof.nas.objectives import LABELS, Judged
from hwprof.nas.results.result import SearchResult
from hwprof.plots.figures import GUESSED_MARK, TIMED_MARK, save


def front_figure(candidates: Sequence[Judged], result: SearchResult, limit_ms: float | None, label: str) -> Figure:
    """Hollow marks are predictions, and filled ones measurements."""

    def points(chosen: Sequence[Judged]) -> tuple[list[float], list[float]]:
        return [network.latency_ms for network in chosen], [100 * (1 - network.accuracy) for network in chosen]

    figure = Figure(figsize=(7, 4.6), layout="constrained")
    axes = figure.add_subplot(ylabel=label)
    size = f", {result.frame[0]}×{result.frame[1]}" if result.frame else ""
    axes.set_title(f"Networks for {result.device}{size}", parse_math=False)
    axes.set_xlabel(f"predicted latency (ms), from {result.source} rows")
    axes.plot(*points(candidates), "o", color="0.65", fillstyle="none", label="candidates")
    if result.finalists:
        axes.plot(*points(result.finalists), "s", label="finalists, retrained", **GUESSED_MARK)
    if result.start:
        axes.plot(*points([result.start]), "^", markersize=12, label="the start network", **GUESSED_MARK)
    front = "the finalists' Pareto front" if result.finalists else "Pareto front"
    axes.plot(*points(result.front), "s-", drawstyle="steps-post", label=front, **GUESSED_MARK)
    if result.best:
        axes.plot(*points([result.best]), "*", markersize=18, label=f"lowest {LABELS[result.energy]}", **GUESSED_MARK)
    if timed := [network for network in result.shown if network.measured_ms]:
        (predicted, errors), measured = points(timed), [network.measured_ms or 0 for network in timed]
        axes.hlines(errors, predicted, measured, color="0.5", linestyle=":", linewidth=1)
        axes.plot(measured, errors, "D", markersize=5, label="the same, measured", **TIMED_MARK)
    if limit_ms and limit_ms < 3 * max(points(candidates)[0]):
        axes.axvline(limit_ms, color="C3", linestyle="--", label="latency limit")
    axes.grid(alpha=0.3)
    figure.legend(fontsize="small", loc="outside lower center", ncols=2)
    return figure


def energy_figure(groups: Mapping[str, Sequence[Sequence[float]]], label: str, own: Sequence[float] = ()) -> Figure:
    """Each group has each seed's energies, step by step. `own` are those of one search, to be drawn as dots."""
    figure = Figure(figsize=(7, 4.6), layout="constrained")
    axes = figure.add_subplot(title="Lowest energy so far", xlabel="candidates trained", ylabel=label)
    for name, runs in groups.items():
        length = max(map(len, runs))
        lowest = np.array([np.pad(np.minimum.accumulate(run), (0, length - len(run)), "edge") for run in runs])
        steps, seeds = np.arange(1, length + 1), f": median and range of {len(runs)} seeds" * (len(runs) > 1)
        (line,) = axes.plot(steps, np.median(lowest, axis=0), drawstyle="steps-post", label=name + seeds)
        axes.fill_between(
            steps, lowest.min(axis=0), lowest.max(axis=0), step="post", color=line.get_color(), alpha=0.15
        )
    if own:
        axes.plot(range(1, len(own) + 1), own, "o", color="0.6", markersize=4, label="this search's candidates")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    return figure


def plot_growth(start: Judged, result: SearchResult, path: Path) -> None:
    figure = Figure(figsize=(7, 4.6), layout="constrained")
    axes = figure.add_subplot(title="Each greedy run, one element a dot", ylabel="accuracy as a candidate (%)")
    axes.set_xlabel(f"predicted latency (ms), from {result.source} rows")
    for run, marker in zip(result.runs, "osD^", strict=False):
        path_taken = [(step.latency_ms, 100 * step.accuracy) for step in run.additions]
        path_taken.insert(0, (start.latency_ms, 100 * start.accuracy))
        axes.plot(*zip(*path_taken, strict=True), marker=marker, fillstyle="none", label=f"gain, {run.ratio}")
    if result.best and result.best.spread:
        place, label = (start.latency_ms, 100 * start.accuracy), "the winner's spread over seeds"
        axes.errorbar(*place, 100 * result.best.spread, color="0.3", capsize=4, linestyle="none", label=label)
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    save(figure, path)


def plot_operations(everywhere: Mapping[str, int], in_best: Mapping[str, int], path: Path) -> None:
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    axes = figure.add_subplot(title="How often each operation is chosen", ylabel="share of the active nodes (%)")
    places = np.arange(len(everywhere))
    for offset, label, counts in ((-0.2, "all candidates", everywhere), (0.2, "the best network", in_best)):
        axes.bar(
            places + offset, 100 * np.array(list(counts.values())) / max(sum(counts.values()), 1), 0.4, label=label
        )
    axes.set_xticks(places, list(everywhere), rotation=60, ha="right", rotation_mode="anchor")
    axes.grid(axis="y", alpha=0.3)
    axes.legend()
    save(figure, path)
