"""Reads a folder of class folders, or a `train` and a `test` of those."""

from collections.abc import Sequence
from math import prod
from pathlib import Path

import numpy as np
from PIL import Image

from hwprof.data.image_file import SUFFIXES, as_rgb_bytes, read_header, read_image, white_level
from hwprof.data.labelled_images.images import Frame, Images, Labelled, fit_to_frame, require_room
from hwprof.errors import InputError

_UNREADABLE_SUFFIXES = {".arw", ".cr2", ".dcm", ".dng", ".exr", ".heic", ".heif", ".jxl", ".nef", ".psd", ".svg"}
_SYSTEM_FILES = ("thumbs.db", "desktop.ini")
_TRAINING_FOLDERS = ("train", "training")
# In order of preference. A test set without labels, as competitions have, gives way to the validation set.
_TEST_FOLDERS = ("test", "testing", "val", "valid", "validation")
_LARGEST_DEFAULT_SIDE = 224

_FilesByClass = dict[str, list[Path]]


def read(folder: Path, frame: Frame | None) -> Labelled | None:
    """Returns the images of a folder, or None if it has no class folders with images.

    Without `frame`, they get the median size of the training images, or 224×224 if a side of that is larger.
    """
    training_folder = _labelled_subfolder(folder, _TRAINING_FOLDERS)
    test_folder = _labelled_subfolder(folder, _TEST_FOLDERS) if training_folder else None
    training = _image_files(training_folder or folder)
    test = _image_files(test_folder) if test_folder else {}
    skipped = _skipped_files([path for path in (training_folder or folder, test_folder) if path])
    if not training:
        return None
    _check_classes(training, test, folder)

    paths = [*_all_paths(training), *_all_paths(test)]
    if frame:
        require_room(len(paths), frame)
    sizes = {}
    deep_images = []
    for path in paths:
        sizes[path], is_deep = read_header(path)
        if is_deep:
            deep_images.append(path)
    if frame is None:
        frame = _default_frame([sizes[path] for path in _all_paths(training)])
        require_room(len(paths), frame)
    # One level for all, so that a dark image stays dark.
    white = white_level(max((float(read_image(path).max()) for path in deep_images), default=255))

    warnings = []
    if skipped:
        warnings.append(
            f"{len(skipped)} files in the class folders are no images, such as {skipped[0]}, and were skipped."
        )
    classes = list(training)
    test_images = _read_images(test, classes, frame, white) if test else None
    training_images = _read_images(training, classes, frame, white)
    return Labelled(classes, training_images, test_images, warnings)


def _labelled_subfolder(folder: Path, names: Sequence[str]) -> Path | None:
    """Returns the first subfolder with one of these names that holds class folders.

    The name is not enough, since one of CIFAR-100's classes is named train.
    """
    subfolders = {path.name.lower(): path for path in folder.iterdir() if path.is_dir()}
    return next((subfolders[name] for name in names if name in subfolders and _image_files(subfolders[name])), None)


def _check_classes(training: _FilesByClass, test: _FilesByClass, folder: Path) -> None:
    if any(name.startswith(("disp_noc", "disp_occ")) for name in training):
        raise InputError(f"{folder} holds KITTI's stereo pairs, not classes. Use it with a stereo network or space.")
    if unknown := sorted(test.keys() - training.keys()):
        raise InputError(f"The test images of {folder} have a class {unknown[0]!r} that training lacks. Rename it.")


def _default_frame(sizes: Sequence[Frame]) -> Frame:
    median = sorted(sizes, key=prod)[len(sizes) // 2]
    return median if max(median) <= _LARGEST_DEFAULT_SIDE else (_LARGEST_DEFAULT_SIDE, _LARGEST_DEFAULT_SIDE)


def _all_files(folder: Path) -> _FilesByClass:
    """Returns the files of each class folder, except for hidden ones and what macOS and Windows leave there."""

    def is_wanted(path: Path) -> bool:
        is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        return path.name.lower() not in _SYSTEM_FILES and not is_hidden and not path.is_dir()

    class_folders = [path for path in sorted(folder.iterdir()) if path.is_dir()]
    return {inner.name: list(filter(is_wanted, sorted(inner.rglob("*")))) for inner in class_folders}


def _image_files(folder: Path) -> _FilesByClass:
    """Returns the images of each class folder that has any."""
    found = {}
    for name, paths in _all_files(folder).items():
        if images := [path for path in paths if path.suffix.lower() in SUFFIXES]:
            found[name] = images
    return found


def _all_paths(files: _FilesByClass) -> list[Path]:
    return [path for paths in files.values() for path in paths]


def _skipped_files(folders: Sequence[Path]) -> list[Path]:
    """Returns the files that are no images.

    An image in a format that cannot be read is refused, since its class would shrink or vanish.
    """
    paths = [path for folder in folders for path in _all_paths(_all_files(folder))]
    if images := [path for path in paths if path.suffix.lower() in _UNREADABLE_SUFFIXES]:
        problem = f"{len(images)} images, such as {images[0]}, are in a format that hwprof does not read."
        raise InputError(f"{problem} Convert them to PNG or JPEG, or move them away.")
    return [path for path in paths if path.suffix.lower() not in SUFFIXES]


def _read_images(files: _FilesByClass, classes: Sequence[str], frame: Frame, white: float) -> Images:
    labels = np.repeat([classes.index(name) for name in files], [len(paths) for paths in files.values()])
    pixels = np.empty((len(labels), *frame, 3), np.uint8)
    for index, path in enumerate(_all_paths(files)):
        image = Image.fromarray(as_rgb_bytes(read_image(path), white))
        pixels[index] = fit_to_frame(image, frame)
    return Images(pixels, labels)
