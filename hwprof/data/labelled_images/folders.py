"""Reads a folder of class folders, or a `train` and a `test` of those."""

from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path

import numpy as np
from PIL import Image

from hwprof.data.image_file import SUFFIXES, as_rgb_bytes, read_header, read_image, white_level
from hwprof.data.labelled_images.images import Frame, Images, Labelled, fitted, require_room
from hwprof.errors import InputError

_UNREADABLE = {".arw", ".cr2", ".dcm", ".dng", ".exr", ".heic", ".heif", ".jxl", ".nef", ".psd", ".svg"}
_SYSTEM_FILES = ("thumbs.db", "desktop.ini")
_TRAINING, _TEST = ("train", "training"), ("test", "testing", "val", "valid", "validation")
_LARGEST_SIDE = 224


def read(folder: Path, frame: Frame | None) -> Labelled | None:
    """Without `frame`, at the median size of the training images, or 224×224 if that is larger."""
    inside = {path.name.lower(): path for path in folder.iterdir() if path.is_dir()}
    # One of CIFAR-100's classes is named train, but holds no folders.
    first = next((inside[name] for name in _TRAINING if name in inside and _classes(inside[name])), folder)
    training = _classes(first)
    # A test set without labels, as competitions have, gives way to the validation set.
    tests = [inside[name] for name in _TEST if name in inside and first != folder and _classes(inside[name])][:1]
    test, skipped = _classes(tests[0]) if tests else {}, _skipped([first, *tests])
    if not training:
        return None
    if any(name.startswith(("disp_noc", "disp_occ")) for name in training):
        raise InputError(f"{folder} holds KITTI's stereo pairs, not classes. Use it with a stereo network or space.")
    if strange := sorted(test.keys() - training.keys()):
        raise InputError(f"The test images of {folder} have a class {strange[0]!r} that training lacks. Rename it.")
    paths = [path for part in (training, test) for files in part.values() for path in files]
    if frame:
        require_room(len(paths), frame)
    headers = {path: read_header(path) for path in paths}
    if frame is None:
        sizes = sorted((headers[path][0] for files in training.values() for path in files), key=prod)
        frame = usual if max(usual := sizes[len(sizes) // 2]) <= _LARGEST_SIDE else (_LARGEST_SIDE,) * 2
        require_room(len(paths), frame)
    # One level for all, so that a dark image stays dark.
    white = white_level(max((float(read_image(path).max()) for path in paths if headers[path][1]), default=255))
    names, warnings = list(training), []
    if skipped:
        warnings.append(
            f"{len(skipped)} files in the class folders are no images, such as {skipped[0]}, and were skipped."
        )
    read_test = _read(test, names, frame, white) if test else None
    return Labelled(names, _read(training, names, frame, white), read_test, warnings)


def _files(folder: Path) -> dict[str, list[Path]]:
    """Those of each class folder, but for what macOS and Windows leave there."""
    return {
        inner.name: [
            path
            for path in sorted(inner.rglob("*"))
            if path.name.lower() not in _SYSTEM_FILES
            and not any(part[0] == "." for part in path.relative_to(folder).parts)
            and not path.is_dir()
        ]
        for inner in sorted(folder.iterdir())
        if inner.is_dir()
    }


def _classes(folder: Path) -> dict[str, list[Path]]:
    images = {name: [p for p in files if p.suffix.lower() in SUFFIXES] for name, files in _files(folder).items()}
    return {name: files for name, files in images.items() if files}


def _skipped(folders: Sequence[Path]) -> list[Path]:
    """The files that are no images. An image that cannot be read is refused, since its class would shrink or vanish."""
    paths = [path for folder in folders for files in _files(folder).values() for path in files]
    if images := [path for path in paths if path.suffix.lower() in _UNREADABLE]:
        problem = f"{len(images)} images, such as {images[0]}, are in a format that hwprof does not read."
        raise InputError(f"{problem} Convert them to PNG or JPEG, or move them away.")
    return [path for path in paths if path.suffix.lower() not in SUFFIXES]


def _read(classes: Mapping[str, Sequence[Path]], names: Sequence[str], frame: Frame, white: float) -> Images:
    labels = np.repeat([names.index(name) for name in classes], [len(files) for files in classes.values()])
    pixels = np.empty((len(labels), *frame, 3), np.uint8)
    for index, path in enumerate(path for files in classes.values() for path in files):
        pixels[index] = fitted(Image.fromarray(as_rgb_bytes(read_image(path), white)), frame)
    return Images(pixels, labels)
