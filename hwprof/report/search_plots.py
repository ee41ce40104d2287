"""Pictures of a search's results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hwprof.data.stereo import StereoPair
from hwprof.nas.evaluation import Trial
from hwprof.workdir import replacing


def plot_front(
    trials: Sequence[Trial[Any]], front: Sequence[Trial[Any]], best: Trial[Any], title: str, source: str, path: Path
) -> None:
    def points(chosen: Sequence[Trial[Any]]) -> tuple[list[float], list[float]]:
        return [trial.latency_ms for trial in chosen], [100 * (1 - trial.accuracy) for trial in chosen]

    figure = Figure(figsize=(7, 4.6), layout="constrained")
    axes = figure.add_subplot(title=f"Stereo networks for {title}", ylabel="raw D1 error on held-out data (%)")
    axes.set_xlabel(f"predicted latency (ms), from {source} rows")
    axes.plot(*points(trials), "o", color="0.7", label="trained candidates")
    axes.plot(*points(front), "o-", drawstyle="steps-post", label="Pareto front")
    axes.plot(*points([best]), "*", markersize=16, label="best: lowest latency / accuracy")
    axes.grid(alpha=0.3)
    axes.legend()
    with replacing(path) as draft:
        figure.savefig(draft, dpi=110)


def plot_disparity(pair: StereoPair, disparity: np.ndarray, path: Path) -> None:
    height, width = pair.frame
    wide = width > 2 * height
    size = (10, 2 * 9 * height / width + 0.9) if wide else (11, 5 * height / width + 0.5)
    figure = Figure(figsize=size, layout="constrained")
    image_axes, map_axes = figure.subplots(*((2, 1) if wide else (1, 2)))
    image_axes.imshow(pair.left)
    image_axes.set_title(f"{pair.name}: left image", parse_math=False)
    shown = map_axes.imshow(disparity, cmap="turbo", vmin=0, vmax=np.nanmax(pair.truth), interpolation="nearest")
    map_axes.set_title("raw disparity of the best network")
    figure.colorbar(shown, ax=map_axes, label="pixels", shrink=0.85)
    for axes in (image_axes, map_axes):
        axes.set_axis_off()
    with replacing(path) as draft:
        figure.savefig(draft, dpi=110)
