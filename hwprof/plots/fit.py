"""Predicted against measured latency."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from hwprof.data.records import TIMED
from hwprof.plots.figures import GUESSED_MARK, TIMED_MARK, save

_MOST_POINTS = 10_000


def plot_predicted_against_measured(
    panels: Mapping[str, tuple[np.ndarray, np.ndarray]], title: str, source: str, path: Path
) -> None:
    """Each panel has measured and predicted times, in that order. The band is ±10%."""
    across = min(len(panels), 4) if len(panels) <= 12 else 6
    down = max(-(-len(panels) // across), 1)
    figure = Figure(figsize=(2.7 * across, 2.6 * down + 0.7), layout="constrained")
    for index, (label, (measured, predicted)) in enumerate(panels.items(), 1):
        _draw(figure.add_subplot(down, across, index, title=label), measured, predicted, source)
    figure.suptitle(f"{title} (band: ±10%)")
    figure.supxlabel(f"{source} latency (ms)")
    figure.supylabel("predicted latency (ms)")
    save(figure, path, dpi=90)


def panel_figure(measured: np.ndarray, predicted: np.ndarray, source: str) -> Figure:
    figure = Figure()
    figure.subplots_adjust(0.3, 0.22, 0.93, 0.97)
    _draw(figure.add_subplot(xlabel=f"{source} (ms)", ylabel="predicted (ms)"), measured, predicted, source)
    return figure


def _draw(axes: Axes, measured: np.ndarray, predicted: np.ndarray, source: str) -> None:
    span = np.array([measured.min() / 2, measured.max() * 2])
    span[1] = max(span[1], 30 * span[0])
    axes.set(xscale="log", yscale="log", xlim=span, ylim=span)
    axes.fill_between(span, 0.9 * span, 1.1 * span, color="0.75", linewidth=0)
    shown, mark = slice(None, None, len(measured) // _MOST_POINTS + 1), TIMED_MARK if source in TIMED else GUESSED_MARK
    size = 2 if source in TIMED else 4
    axes.plot(measured[shown], predicted[shown], "o", markersize=size, markeredgewidth=0.5, alpha=0.6, **mark)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter("{x:g}")
