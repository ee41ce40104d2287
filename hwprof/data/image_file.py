"""The one reader of image files. It gives the pixels as a viewer would show them, at the file's bit depth."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from hwprof.errors import InputError
from hwprof.extras import require_extra
from hwprof.git_lfs import refuse_lfs_pointer

SUFFIXES = {
    ".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif",
    ".tiff", ".webp",
}  # fmt: skip
# The EXIF orientations that swap height and width.
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)
_NEARLY_WHITE = 230
# Resampling overshoots 1 a little.
_BRIGHTEST_FLOAT = 1.5
_BIT_DEPTHS = (8, 10, 12, 14, 16, 32)


@contextmanager
def reading_image(path: Path) -> Iterator[None]:
    """Turns whatever a decoder raises into an error that names the file."""
    try:
        yield
    except (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError) as error:
        refuse_lfs_pointer(path)
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the image {path} ({reason}). Copy it again, or leave it out.") from error


def read_image(path: Path, as_data: bool = False) -> np.ndarray:
    """Returns an image as height × width × 3 for RGB, or × 1 for grey, turned as its EXIF data says.

    Values of over eight bits are kept.
    `as_data` is for maps and masks, whose transparent pixels keep their values.
    """
    with reading_image(path), Image.open(path) as image:
        if _has_deep_colour(image):
            return _read_deep_colour(path)
        upright = ImageOps.exif_transpose(image)
        if upright.has_transparency_data and not (as_data or _has_deep_grey(upright)):
            return np.asarray(_on_background(upright))
        is_grey = upright.mode == "L" or _has_deep_grey(upright)
        return np.asarray(upright)[..., None] if is_grey else np.asarray(upright.convert("RGB"))


def read_header(path: Path) -> tuple[tuple[int, int], bool]:
    """Returns the upright height and width, and whether the pixels have over eight bits."""
    with reading_image(path), Image.open(path) as image:
        width, height = image.size
        is_deep = _has_deep_grey(image) or _has_deep_colour(image)
        sideways = image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS_ORIENTATIONS
    frame = (width, height) if sideways else (height, width)
    return frame, is_deep


def as_rgb_bytes(pixels: np.ndarray, white: float) -> np.ndarray:
    """Returns the pixels as 8-bit RGB. `white` stands for full brightness in pixels of over eight bits."""
    if pixels.dtype != np.uint8:
        pixels = np.rint(np.nan_to_num(pixels).clip(0, white) * (255 / white)).astype(np.uint8)
    return pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2)


def white_level(brightest: float) -> float:
    """Returns the value of full brightness at the least bit depth that holds the `brightest` pixel.

    Cameras store 10 or 12 bits in files of 16, and floats end at 1.
    """
    if brightest <= _BRIGHTEST_FLOAT:
        return 1
    return next((2**bits - 1 for bits in _BIT_DEPTHS if brightest < 2**bits), brightest)


def _has_deep_grey(image: Image.Image) -> bool:
    """Returns whether the image is grey with over eight bits: in one of Pillow's integer or float modes."""
    return image.mode[0] in "IF"


def _has_deep_colour(image: Image.Image) -> bool:
    """Returns whether the file has 16-bit colours, of which Pillow would keep only the upper eight bits.

    Only the settings of Pillow's decoder tell.
    """
    if _has_deep_grey(image) or image.has_transparency_data:
        return False
    return bool(re.search(";16[BLN]", str(getattr(image, "tile", ""))))


def _read_deep_colour(path: Path) -> np.ndarray:
    require_extra("nas", "cv2")
    import cv2

    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if pixels is None:
        raise ValueError("its 16-bit colours cannot be decoded")
    return pixels[..., ::-1]  # OpenCV gives BGR.


def _on_background(image: Image.Image) -> Image.Image:
    """Returns a transparent image on white, or on black if the drawing itself is white."""
    drawing = image.convert("RGBA")
    pixels = np.asarray(drawing)
    visible_colours = pixels[pixels[..., 3] > 0, :3]
    is_white = (visible_colours >= _NEARLY_WHITE).all()
    background = Image.new("RGBA", image.size, "black" if is_white else "white")
    return Image.alpha_composite(background, drawing).convert("RGB")
