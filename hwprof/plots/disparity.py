"""Pictures of disparity maps."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image
from scipy.ndimage import maximum_filter

from hwprof.data.stereo.metrics import wrong_pixels
from hwprof.data.stereo.pairs import StereoPair
from hwprof.plots.figures import save

_WORST_SHOWN = 6


def write_colours(disparity: np.ndarray, path: Path) -> None:
    """From blue at zero to red at the map's 99th percentile."""
    colours = colormaps["turbo"](disparity / max(float(np.percentile(np.nan_to_num(disparity), 99)), 1), bytes=True)
    Image.fromarray(colours[..., :3]).save(path, "PNG")


def plot_disparity(pair: StereoPair, disparity: np.ndarray, path: Path) -> None:
    """The left image, the map and its error."""
    height, width = pair.frame
    wide = width > 2 * height
    size = (10, max(3 * 9 * height / width, 3) + 1.2) if wide else (15, min(4.4 * height / width, 12) + 0.6)
    figure = Figure(figsize=size, layout="constrained")
    image_axes, map_axes, error_axes = figure.subplots(*((3, 1) if wide else (1, 3)))
    image_axes.imshow(pair.left)
    image_axes.set_title(f"{pair.name}: left image", parse_math=False)
    shown = map_axes.imshow(disparity, cmap="turbo", vmin=0, vmax=np.nanmax(pair.truth), interpolation="nearest")
    map_axes.set_title("disparity")
    figure.colorbar(shown, ax=map_axes, label="pixels", shrink=0.85, aspect=12)
    known, error = np.isfinite(pair.truth), np.nan_to_num(np.abs(disparity - pair.truth), nan=-1)
    # A laser's points are too sparse to see, so they spread into their unknown neighbours.
    error = np.ma.masked_less(np.where(known, error, maximum_filter(error, 3)), 0)
    colours = colormaps["RdYlBu_r"].with_extremes(bad="black")
    shown = error_axes.imshow(error, cmap=colours, vmin=0, vmax=_WORST_SHOWN, interpolation="nearest")
    error_axes.set_title(
        f"error, black where unknown: D1 {wrong_pixels(disparity, pair.truth).sum() / known.sum():.2%}"
    )
    figure.colorbar(shown, ax=error_axes, label="pixels", shrink=0.85, aspect=12, extend="max")
    for axes in (image_axes, map_axes, error_axes):
        axes.set_axis_off()
    save(figure, path)
