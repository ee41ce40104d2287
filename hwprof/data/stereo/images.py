"""Reads views and disparity maps, and writes KITTI's encoding."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from hwprof.data.image_file import as_rgb_bytes, read_image, reading_image
from hwprof.errors import InputError

_KITTI_DIVISOR = 256
LARGEST_ENCODED = 65535 / _KITTI_DIVISOR


def read_views(left: Path, right: Path) -> tuple[np.ndarray, np.ndarray]:
    """RGB bytes. Pixels of more than eight bits are scaled to the brighter view, since few cameras fill all sixteen."""
    views = [read_image(path) for path in (left, right)]
    if views[0].shape[:2] != views[1].shape[:2]:
        raise InputError(
            f"The views differ in size: {left} is {size_of(views[0])}, and {right} is {size_of(views[1])}. "
            "Give the two rectified views of one pair."
        )
    white = max(*(float(view.max()) for view in views), 1e-6)
    return as_rgb_bytes(views[0], white), as_rgb_bytes(views[1], white)


def read_disparity(path: Path, divisor: Callable[[int], float] | None) -> np.ndarray:
    """Pixels, and NaN where the file has zero or no finite number. `divisor` takes the width."""
    stored = _read_array(path) if path.suffix.lower() == ".npy" else read_image(path, as_data=True)
    if stored.ndim == 3 and (stored.shape[2] == 1 or (stored[..., :3] == stored[..., :1]).all()):
        stored = stored[..., 0]
    if stored.ndim != 2:
        raise InputError(
            f"{path} is a colour picture, not a map of disparities. Give a grey PNG, a PFM or a .npy file."
        )
    as_kitti = stored.dtype.kind != "f" and stored.dtype.itemsize > 1 and path.suffix.lower() != ".npy"
    pixels = stored.astype(np.float32) / (divisor(stored.shape[1]) if divisor else _KITTI_DIVISOR if as_kitti else 1)
    return np.where(np.isfinite(pixels) & (pixels > 0), pixels, np.nan)


def write_disparity(disparity: np.ndarray, path: Path) -> None:
    """Zero means unknown. So the least value is 1/256, and one too large for the encoding is written as zero."""
    encoded = np.where(disparity > LARGEST_ENCODED, 0, np.rint(disparity * _KITTI_DIVISOR).clip(1)).astype(np.uint16)
    Image.fromarray(encoded).save(path, "PNG")


def size_of(image: np.ndarray) -> str:
    return f"{image.shape[0]}x{image.shape[1]}"


def _read_array(path: Path) -> np.ndarray:
    with reading_image(path):
        return np.array(np.load(path, mmap_mode="r").squeeze(), np.float32)


def standardise(image: np.ndarray) -> np.ndarray:
    """The networks' one pre-processing step: each image less its own mean, over its own deviation."""
    values = image.astype(np.float32)
    return (values - values.mean()) / max(float(values.std()), 1e-3)
