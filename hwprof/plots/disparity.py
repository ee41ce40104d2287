"""Pictures of disparity maps, and the plot of their errors against their times."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from scipy.ndimage import maximum_filter

from hwprof.data.stereo.metrics import wrong_pixels
from hwprof.data.stereo.pairs import StereoPair
from hwprof.plots.figures import TIMED_MARK, save, use_logarithmic_times

# The error, in pixels, at the top of its colour scale.
_WORST_SHOWN_ERROR = 6
# The percentile of a map's disparities that is at the top of its colour scale.
_TOP_PERCENTILE = 99


def write_colours(disparity: np.ndarray, path: Path) -> None:
    """Saves the map as a PNG, from blue at zero to red at its 99th percentile."""
    top = max(float(np.percentile(np.nan_to_num(disparity), _TOP_PERCENTILE)), 1)
    rgba = colormaps["turbo"](disparity / top, bytes=True)
    Image.fromarray(rgba[..., :3]).save(path, "PNG")


def plot_disparity(pair: StereoPair, disparity: np.ndarray, path: Path) -> None:
    """Saves a figure of the pair's left image, the disparity map, and its error against the ground truth."""
    figure, (image_axes, map_axes, error_axes) = _three_panels(pair)
    image_axes.imshow(pair.left)
    image_axes.set_title(f"{pair.name}: left image", parse_math=False)

    shown = map_axes.imshow(disparity, cmap="turbo", vmin=0, vmax=np.nanmax(pair.truth), interpolation="nearest")
    map_axes.set_title("disparity")
    figure.colorbar(shown, ax=map_axes, label="pixels", shrink=0.85, aspect=12)

    colours = colormaps["RdYlBu_r"].with_extremes(bad="black")
    error = _visible_error(disparity, pair.truth)
    shown = error_axes.imshow(error, cmap=colours, vmin=0, vmax=_WORST_SHOWN_ERROR, interpolation="nearest")
    d1 = wrong_pixels(disparity, pair.truth).sum() / np.isfinite(pair.truth).sum()
    error_axes.set_title(f"error, black where unknown: D1 {d1:.2%}")
    figure.colorbar(shown, ax=error_axes, label="pixels", shrink=0.85, aspect=12, extend="max")

    for axes in (image_axes, map_axes, error_axes):
        axes.set_axis_off()
    save(figure, path)


def plot_error_against_time(
    networks: Sequence[tuple[float, float]], opencv: Sequence[tuple[float, float]], threads: int, path: Path
) -> None:
    """Saves the plot of networks beside OpenCV's tuned settings. A point is measured milliseconds and D1 in percent."""
    figure = Figure(figsize=(7, 4.4), layout="constrained")
    axes = figure.add_subplot(ylabel="D1 (%)")
    axes.set_xlabel(f"measured ms from two images to the map, on {threads} thread{'s' if threads > 1 else ''}")
    axes.plot(*zip(*opencv, strict=True), "o-", color="0.45", drawstyle="steps-post", label="OpenCV's SGBM, tuned")
    slowest_ms, lowest_d1 = opencv[-1]
    axes.hlines(lowest_d1, slowest_ms, max(slowest_ms, *(network_ms for network_ms, _ in networks)), color="0.45")
    axes.plot(*zip(*networks, strict=True), "*", markersize=15, label="hwprof", **TIMED_MARK)
    for network_ms, d1 in networks:
        axes.annotate(f"{d1:.2f}%", (network_ms, d1), xytext=(0, -18), textcoords="offset points", ha="center")
    use_logarithmic_times(axes)
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)
    axes.legend()
    save(figure, path)


def plot_side_by_side(pair: StereoPair, maps: Mapping[str, np.ndarray], path: Path) -> None:
    """Saves a figure of the pair's left image and two disparity maps, which are given by their titles."""
    figure, (image_axes, *map_axes) = _three_panels(pair)
    image_axes.imshow(pair.left)
    image_axes.set_title(f"{pair.name}: left image", parse_math=False)
    for axes, (title, disparity) in zip(map_axes, maps.items(), strict=True):
        axes.imshow(disparity, cmap="turbo", vmin=0, vmax=np.nanmax(pair.truth), interpolation="nearest")
        axes.set_title(title)
    for axes in (image_axes, *map_axes):
        axes.set_axis_off()
    save(figure, path)


def _three_panels(pair: StereoPair) -> tuple[Figure, list[Axes]]:
    """Returns a figure whose panels lie above one another for a wide frame, and side by side for any other."""
    height, width = pair.frame
    if width > 2 * height:
        # Three pictures that are each 9 inches wide, and room for their titles.
        figure = Figure(figsize=(10, max(3 * 9 * height / width, 3) + 1.2), layout="constrained")
        return figure, list(figure.subplots(nrows=3, ncols=1))
    # Each picture is up to 5 inches wide.
    figure = Figure(figsize=(15, min(5 * height / width, 12) + 0.6), layout="constrained")
    return figure, list(figure.subplots(nrows=1, ncols=3))


def _visible_error(disparity: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Returns the absolute error, masked where it is unknown.

    A laser's points are too sparse to see, so they spread into their unknown neighbours.
    """
    error = np.nan_to_num(np.abs(disparity - truth), nan=-1)
    spread = np.where(np.isfinite(truth), error, maximum_filter(error, size=3))
    return np.ma.masked_less(spread, 0)
