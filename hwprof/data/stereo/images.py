"""Reads views and disparity maps, and writes KITTI's encoding."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from hwprof.errors import InputError
from hwprof.pointers import refuse_pointer
from hwprof.writing import replacing

_KITTI_DIVISOR = 256
LARGEST_ENCODED = 65535 / _KITTI_DIVISOR


def read_views(left: Path, right: Path) -> tuple[np.ndarray, np.ndarray]:
    """RGB bytes. Grey of more than eight bits is scaled to the brighter view, since few cameras fill all sixteen."""
    views = [read_pixels(path, colour=True) for path in (left, right)]
    if views[0].shape[:2] != views[1].shape[:2]:
        raise InputError(
            f"The views differ in size: {left} is {size_of(views[0])}, and {right} is {size_of(views[1])}. "
            "Give the two rectified views of one pair."
        )
    gain = 255 / max(*(float(view.max()) for view in views), 1e-6)
    first, second = (
        view if view.ndim == 3 else np.rint(view.clip(0) * gain).astype(np.uint8)[..., None].repeat(3, 2)
        for view in views
    )
    return first, second


def read_disparity(path: Path, divisor: Callable[[int], float] | None) -> np.ndarray:
    """Pixels, and NaN where the file has zero or no finite number. `divisor` takes the width."""
    stored = read_pixels(path)
    if stored.ndim == 3 and (stored[..., :3] == stored[..., :1]).all():
        stored = stored[..., 0]
    if stored.ndim != 2:
        raise InputError(
            f"{path} is a colour picture, not a map of disparities. Give a grey PNG, a PFM or a .npy file."
        )
    as_kitti = stored.dtype.kind != "f" and stored.dtype.itemsize > 1 and path.suffix.lower() != ".npy"
    pixels = stored.astype(np.float32) / (divisor(stored.shape[1]) if divisor else _KITTI_DIVISOR if as_kitti else 1)
    return np.where(np.isfinite(pixels) & (pixels > 0), pixels, np.nan)


def write_disparity(disparity: np.ndarray, path: Path) -> None:
    """Zero would mean unknown, so the least value is 1/256."""
    encoded = np.rint(disparity * _KITTI_DIVISOR).clip(1, 65535).astype(np.uint16)
    with replacing(path) as draft:
        Image.fromarray(encoded).save(draft, "PNG")


def size_of(image: np.ndarray) -> str:
    return f"{image.shape[0]}x{image.shape[1]}"


def read_pixels(path: Path, colour: bool = False) -> np.ndarray:
    try:
        if path.suffix.lower() == ".npy" and not colour:
            return np.array(np.load(path, mmap_mode="r").squeeze(), np.float32)
        with Image.open(path) as image:
            deep = image.mode[0] in "IF"
            return np.asarray(image.convert("RGB") if not deep and (colour or image.mode != "L") else image)
    except (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError) as error:
        refuse_pointer(path)
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the image {path} ({reason}). Copy it again, or give another.") from error
