"""Plots of predicted against measured latency."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from hwprof.data.records import TIMED
from hwprof.plots.figures import GUESSED_MARK, TIMED_MARK, save

_MOST_POINTS = 10_000
_LARGEST_ERROR_SHOWN = 999
# The panels in a row: for up to a few of them, and for more.
_FEW_PANELS = 12
_COLUMNS_FOR_FEW = 4
_COLUMNS_FOR_MANY = 6
_PANEL_WIDTH_INCHES = 2.7
_PANEL_HEIGHT_INCHES = 2.6
_TITLES_INCHES = 0.7
# The top of an axis is at least this many times its bottom, so that it has a labelled power of ten.
_LEAST_AXIS_RATIO = 30


def plot_predicted_against_measured(
    panels: Mapping[str, tuple[np.ndarray, np.ndarray]],
    title: str,
    source: str,
    path: Path,
    errors: Mapping[str, float],
    winner: str = "",
) -> None:
    """Saves a grid of scatter plots, each with a band of ±10%.

    Args:
        panels: For each panel's title, the measured and the predicted times, in that order.
        title: The title of the whole figure.
        source: Where the measured times came from.
        path: The file to write.
        errors: Each panel's mean error, in per cent.
        winner: The title of the panel to mark as chosen.
    """
    columns = min(len(panels), _COLUMNS_FOR_FEW) if len(panels) <= _FEW_PANELS else _COLUMNS_FOR_MANY
    rows = math.ceil(len(panels) / columns)
    inches = (_PANEL_WIDTH_INCHES * columns, _PANEL_HEIGHT_INCHES * rows + _TITLES_INCHES)
    figure = Figure(figsize=inches, layout="constrained")
    for index, (label, (measured, predicted)) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, index, title=label)
        _draw(axes, measured, predicted, source)
        if label in errors:
            error = f"{errors[label]:.1f}%" if errors[label] < _LARGEST_ERROR_SHOWN else f"> {_LARGEST_ERROR_SHOWN}%"
            axes.text(0.04, 0.96, f"{error} error", transform=axes.transAxes, verticalalignment="top")
        if label == winner:
            axes.set_title(f"{label} (chosen)", fontweight="bold")
            axes.spines[:].set_linewidth(2.5)
    figure.suptitle(f"{title} (band: ±10%)")
    figure.supxlabel(f"{source} latency (ms)")
    figure.supylabel("predicted latency (ms)")
    save(figure, path, dpi=90)


def panel_figure(measured: np.ndarray, predicted: np.ndarray, source: str) -> Figure:
    """Returns one such scatter plot as a figure by itself."""
    figure = Figure()
    figure.subplots_adjust(left=0.3, bottom=0.22, right=0.93, top=0.97)
    _draw(figure.add_subplot(xlabel=f"{source} (ms)", ylabel="predicted (ms)"), measured, predicted, source)
    return figure


def _draw(axes: Axes, measured: np.ndarray, predicted: np.ndarray, source: str) -> None:
    bottom = measured.min() / 2
    top = max(measured.max() * 2, _LEAST_AXIS_RATIO * bottom)
    span = np.array([bottom, top])
    axes.set(xscale="log", yscale="log", xlim=span, ylim=span)
    axes.fill_between(span, 0.9 * span, 1.1 * span, color="0.75", linewidth=0)
    stride = len(measured) // _MOST_POINTS + 1
    mark = {"markersize": 2, **TIMED_MARK} if source in TIMED else {"markersize": 4, **GUESSED_MARK}
    axes.plot(measured[::stride], predicted[::stride], "o", markeredgewidth=0.5, alpha=0.6, **mark)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter("{x:g}")
