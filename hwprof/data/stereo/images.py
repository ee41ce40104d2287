"""Reads views and disparity maps, and writes KITTI's encoding."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from hwprof.data.image_file import as_rgb_bytes, read_image, reading_image
from hwprof.errors import InputError

# KITTI stores a disparity as a 16-bit integer, in 256ths of a pixel.
_KITTI_DIVISOR = 256
LARGEST_ENCODED = 65535 / _KITTI_DIVISOR
# Keeps a view of one colour from being divided by zero.
LEAST_DEVIATION = 1e-3

# Takes the width of a disparity map, and returns the stored value of one pixel of disparity.
Divisor = Callable[[int], float]


def read_views(left: Path, right: Path) -> tuple[np.ndarray, np.ndarray]:
    """Returns the left and right views as RGB bytes.

    Pixels of more than eight bits are scaled to the brighter view, since few cameras fill all sixteen.
    """
    views = [read_image(path) for path in (left, right)]
    if views[0].shape[:2] != views[1].shape[:2]:
        raise InputError(
            f"The views differ in size: {left} is {size_of(views[0])}, and {right} is {size_of(views[1])}. "
            "Give the two rectified views of one pair."
        )
    white = max(*(float(view.max()) for view in views), 1e-6)
    return as_rgb_bytes(views[0], white), as_rgb_bytes(views[1], white)


def read_disparity(path: Path, divisor: Divisor | None) -> np.ndarray:
    """Returns a disparity map in pixels, with NaN where the file has no positive, finite number.

    Without a `divisor`, an image of integers of over eight bits is in KITTI's encoding, and any other file in pixels.
    """
    is_array = path.suffix.lower() == ".npy"
    stored = _read_array(path) if is_array else read_image(path, as_data=True)
    if stored.ndim == 3 and (stored.shape[2] == 1 or (stored[..., :3] == stored[..., :1]).all()):
        stored = stored[..., 0]
    if stored.ndim != 2:
        raise InputError(
            f"{path} is a colour picture, not a map of disparities. Give a grey PNG, a PFM or a .npy file."
        )
    if divisor:
        one_pixel = divisor(stored.shape[1])
    elif not is_array and stored.dtype.kind != "f" and stored.dtype.itemsize > 1:
        one_pixel = _KITTI_DIVISOR
    else:
        one_pixel = 1
    pixels = stored.astype(np.float32) / one_pixel
    return np.where(np.isfinite(pixels) & (pixels > 0), pixels, np.nan)


def write_disparity(disparity: np.ndarray, path: Path) -> None:
    """Writes a disparity map as a 16-bit PNG in KITTI's encoding.

    Zero means unknown there. So the least value is 1/256, and one too large for the encoding is written as zero.
    """
    encoded = np.where(disparity > LARGEST_ENCODED, 0, np.rint(disparity * _KITTI_DIVISOR).clip(1)).astype(np.uint16)
    Image.fromarray(encoded).save(path, "PNG")


def size_of(image: np.ndarray) -> str:
    """Returns the height and width for a message, as in 375x1242."""
    return f"{image.shape[0]}x{image.shape[1]}"


def _read_array(path: Path) -> np.ndarray:
    with reading_image(path):
        return np.array(np.load(path, mmap_mode="r").squeeze(), np.float32)


def standardise(image: np.ndarray) -> np.ndarray:
    """Returns the image minus its mean, over its standard deviation. It is the networks' only pre-processing."""
    values = image.astype(np.float32)
    return (values - values.mean()) / max(float(values.std()), LEAST_DEVIATION)
