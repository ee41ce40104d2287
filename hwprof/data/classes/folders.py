"""Reads a folder of class folders, or a `train` and a `test` of those."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from hwprof.data.classes.images import Frame, Images, Labelled, fitted, require_room
from hwprof.errors import InputError

_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".ppm", ".pgm", ".tif", ".tiff", ".webp"}
_TRAINING, _TEST = ("train", "training"), ("test", "testing", "val", "valid", "validation")
_LARGEST_SIDE = 224


def read(folder: Path, frame: Frame | None) -> Labelled | None:
    """Without `frame`, at the size of the first image, or 224×224 if that is larger."""
    inside = {path.name.lower(): path for path in folder.iterdir() if path.is_dir()}
    # One of CIFAR-100's classes is named train, but holds no folders.
    first = next((inside[name] for name in _TRAINING if name in inside and _classes(inside[name])), folder)
    training = _classes(first)
    # A test set without labels, as competitions have, gives way to the validation set.
    test = next(filter(None, (_classes(inside[name]) for name in _TEST if name in inside and first != folder)), {})
    if not training:
        return None
    if any(name.startswith(("disp_noc", "disp_occ")) for name in training):
        raise InputError(f"{folder} holds KITTI's stereo pairs, not classes. Use it with a stereo network or space.")
    if strange := sorted(test.keys() - training.keys()):
        raise InputError(f"The test images of {folder} have a class {strange[0]!r} that training lacks. Rename it.")
    if frame is None:
        width, height = _open(next(iter(training.values()))[0]).size
        frame = (height, width) if max(height, width) <= _LARGEST_SIDE else (_LARGEST_SIDE,) * 2
    require_room(sum(len(files) for part in (training, test) for files in part.values()), frame)
    names = list(training)
    return Labelled(names, _read(training, names, frame), _read(test, names, frame) if test else None)


def _classes(folder: Path) -> dict[str, list[Path]]:
    """Hidden files and folders, such as macOS leaves, are no images."""
    found = {
        inner.name: [
            path
            for path in sorted(inner.rglob("*"))
            if path.suffix.lower() in _SUFFIXES and not any(part[0] == "." for part in path.relative_to(folder).parts)
        ]
        for inner in sorted(folder.iterdir())
        if inner.is_dir()
    }
    return {name: files for name, files in found.items() if files}


def _read(classes: Mapping[str, Sequence[Path]], names: Sequence[str], frame: Frame) -> Images:
    labels = np.repeat([names.index(name) for name in classes], [len(files) for files in classes.values()])
    pixels = np.empty((len(labels), *frame, 3), np.uint8)
    for index, path in enumerate(path for files in classes.values() for path in files):
        pixels[index] = fitted(_open(path), frame)
    return Images(pixels, labels)


def _open(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            # Converting would clip 16-bit grey to white.
            plain = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if image.mode[0] == "I" else image
            return ImageOps.exif_transpose(plain).convert("RGB")
    except (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path} ({error}). Copy it again, or remove it.") from error
