"""Opens `--data` for classification, whichever layout it has."""

from dataclasses import replace
from pathlib import Path

from hwprof.data.labelled_images import arrays, cifar, folders
from hwprof.data.labelled_images.images import Frame, Labelled
from hwprof.data.workdir import PathLike
from hwprof.errors import InputError

_LAYOUTS = "Give --data CIFAR's archive or folder, an .npz with x_train and y_train, or a folder of class folders."
_SIDES = 1, 4096


def read_images(data: PathLike | None, frame: Frame | None = None) -> Labelled:
    """At `frame`, or at the data's own size."""
    if data is None:
        raise InputError(f"A classifier needs labelled images. {_LAYOUTS}")
    if frame and not (len(frame) == 2 and all(_SIDES[0] <= side <= _SIDES[1] for side in frame)):
        raise InputError(f"--frame takes a height and a width from {_SIDES[0]} to {_SIDES[1]}, like 32x32.")
    path = Path(data)
    try:
        if path.suffix.lower() == ".npz":
            found: Labelled | None = arrays.read(path)
        else:
            found = cifar.read(path) or (folders.read(path, frame) if path.is_dir() else None)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror or error}. {_LAYOUTS}") from error
    if found is None:
        raise InputError(f"{path} holds no labelled images. {_LAYOUTS}")
    frame = frame or found.training.frame
    return replace(found, training=found.training.at(frame), test=found.test.at(frame) if found.test else None)
