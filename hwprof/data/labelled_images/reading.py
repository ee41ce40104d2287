"""Opens `--data` for classification, whichever layout it has."""

from dataclasses import replace
from pathlib import Path

from hwprof.data.labelled_images import arrays, cifar, folders
from hwprof.data.labelled_images.images import Frame, Labelled
from hwprof.data.workdir import PathLike
from hwprof.errors import InputError

_LAYOUTS = "Give --data CIFAR's archive or folder, an .npz with x_train and y_train, or a folder of class folders."
_LARGEST_SIDE = 4096


def read_images(data: PathLike | None, frame: Frame | None = None) -> Labelled:
    """Returns the labelled images in a file or a folder, at the size `frame`, or else at the data's size."""
    if data is None:
        raise InputError(f"A classifier needs labelled images. {_LAYOUTS}")
    if frame and not (len(frame) == 2 and all(1 <= side <= _LARGEST_SIDE for side in frame)):
        raise InputError(f"--frame takes a height and a width from 1 to {_LARGEST_SIDE}, like 32x32.")
    path = Path(data)
    try:
        found = _read_any_layout(path, frame)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror or error}. {_LAYOUTS}") from error
    if found is None:
        raise InputError(f"{path} holds no labelled images. {_LAYOUTS}")
    frame = frame or found.training.frame
    return replace(found, training=found.training.at(frame), test=found.test.at(frame) if found.test else None)


def _read_any_layout(path: Path, frame: Frame | None) -> Labelled | None:
    if path.suffix.lower() == ".npz":
        return arrays.read(path)
    if found := cifar.read(path):
        return found
    return folders.read(path, frame) if path.is_dir() else None
