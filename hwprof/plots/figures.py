"""Saves figures, as files or for a page, and holds the marks that all plots share."""

import base64
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from PIL import Image

from hwprof.writing import replacing

# The marks of times that were taken on hardware, and of all others.
TIMED_MARK: dict[str, Any] = {"color": "#14568f", "fillstyle": "full"}
GUESSED_MARK: dict[str, Any] = {"color": "#b86400", "fillstyle": "none"}
_PAGE_DPI = 100
# An embedded image has this many pixels for each of the page's, so that it is sharp on dense screens.
_PIXEL_RATIO = 2


class Picture(NamedTuple):
    """An image for a web page. `address` is a data URL that holds the image itself. The sizes are the page's pixels."""

    address: str
    width: int
    height: int


def save(figure: Figure, path: Path, dpi: int = 110) -> None:
    """Writes the figure to `path`, whole or not at all."""
    with replacing(path) as draft:
        figure.savefig(draft, dpi=dpi)


def use_logarithmic_times(axes: Axes) -> None:
    """Makes the horizontal axis logarithmic, with plain numbers at 1, 2 and 5 times each power of ten."""
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())


def embedded(figure: Figure, inches: tuple[float, float] = (4.8, 3.9)) -> Picture:
    """Returns the figure as a picture for a page. The default size is small enough to read its text on a phone."""
    figure.set_size_inches(inches)
    drawn = BytesIO()
    figure.savefig(drawn, format="png", dpi=_PAGE_DPI * _PIXEL_RATIO, pil_kwargs={"compress_level": 0})
    # With a palette it takes a third of the bytes.
    image = Image.open(drawn).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    compressed = BytesIO()
    image.save(compressed, "PNG")
    address = f"data:image/png;base64,{base64.b64encode(compressed.getvalue()).decode()}"
    return Picture(address, width=image.width // _PIXEL_RATIO, height=image.height // _PIXEL_RATIO)
