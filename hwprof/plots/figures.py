"""Saves figures, as files or for a page."""

import base64
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from PIL import Image

from hwprof.writing import replacing

# The marks of times that were taken on hardware, and of all others.
TIMED_MARK: dict[str, Any] = {"color": "#14568f", "fillstyle": "full"}
GUESSED_MARK: dict[str, Any] = {"color": "#b86400", "fillstyle": "none"}
_PAGE_DPI, _SHARPNESS = 100, 2


class Picture(NamedTuple):
    """`address` holds the image itself. The sizes are the page's pixels."""

    address: str
    width: int
    height: int


def save(figure: Figure, path: Path, dpi: int = 110) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, dpi=dpi)


def embedded(figure: Figure, inches: tuple[float, float] = (4.8, 3.9)) -> Picture:
    """Small enough that its text can be read on a phone. A palette takes a third of the bytes."""
    figure.set_size_inches(inches)
    figure.savefig(drawn := BytesIO(), format="png", dpi=_PAGE_DPI * _SHARPNESS, pil_kwargs={"compress_level": 0})
    image = Image.open(drawn).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    image.save(packed := BytesIO(), "PNG")
    address = f"data:image/png;base64,{base64.b64encode(packed.getvalue()).decode()}"
    return Picture(address, image.width // _SHARPNESS, image.height // _SHARPNESS)
