"""Reads labelled images from an `.npz`."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from hwprof.data.labelled_images.images import MOST_BYTES, Images, Labelled
from hwprof.errors import InputError
from hwprof.git_lfs import refuse_lfs_pointer

_TRAINING = (("x_train", "y_train"), ("train_images", "train_labels"), ("x", "y"), ("images", "labels"))
_TEST = (("x_test", "y_test"), ("test_images", "test_labels"))
_NAMES = "class_names"


def read(path: Path) -> Labelled:
    arrays = _load(path)
    training, test = ([pair for pair in pairs if arrays.keys() & set(pair)][:1] for pairs in (_TRAINING, _TEST))
    keys = [*(training or _TRAINING[:1]), *test]
    if missing := " and ".join(key for pair in keys for key in pair if key not in arrays):
        raise InputError(f"{path} lacks {missing}. Save x_train and y_train, and perhaps x_test, y_test, {_NAMES}.")
    labels = [_labels(arrays[y], f"{y} of {path}") for _, y in keys]
    classes, numbered = _numbered(np.concatenate(labels), arrays.get(_NAMES), path)
    parts = []
    for (x, y), part in zip(keys, np.split(numbered, [len(labels[0])]), strict=False):
        if len(pixels := _pixels(arrays[x], f"{x} of {path}")) != len(part):
            raise InputError(f"{path} has {len(pixels)} images in {x}, but {len(part)} labels in {y}. Save it again.")
        parts.append(Images(pixels, part))
    return Labelled(classes, parts[0], parts[1] if test else None)


def _load(path: Path) -> Mapping[str, np.ndarray]:
    wanted = {_NAMES, *(key for pair in _TRAINING + _TEST for key in pair)}
    try:
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise InputError(
                    f"{path} unpacks to over {MOST_BYTES >> 30} GB, which is the limit. Save fewer images."
                )
        with np.load(path) as file:
            return {key.lower(): np.asarray(file[key]) for key in file if key.lower() in wanted}
    except (ValueError, BadZipFile, EOFError, MemoryError, zlib.error) as error:
        refuse_lfs_pointer(path)
        raise InputError(
            f"{path} is damaged, or holds Python objects, which are never loaded. Save plain arrays with numpy.savez."
        ) from error


def _labels(values: np.ndarray, what: str) -> np.ndarray:
    if values.ndim == 2 and values.size and values.dtype.kind in "biuf" and (values.sum(axis=1) == 1).all():
        values = values.argmax(axis=1) if values.shape[1] > 1 else values
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim == 1 and values.dtype.kind in "SU":
        return values.astype(str)
    if (
        values.ndim != 1
        or values.dtype.kind not in "biuf"
        or not (np.isfinite(values) & (values == np.floor(values))).all()
    ):
        raise InputError(f"{what} is not one whole number or name for each image. Save it so, or as one-hot rows.")
    return values.astype(np.int64)


def _numbered(labels: np.ndarray, names: np.ndarray | None, path: Path) -> tuple[list[str], np.ndarray]:
    if names is None or labels.dtype.kind == "U":
        found, numbers = np.unique(labels, return_inverse=True)
        return list(map(str, found)), numbers
    classes = [name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in names.ravel()]
    if len(labels) and not 0 <= labels.min() <= labels.max() < len(classes):
        raise InputError(
            f"{path} has labels from {labels.min()} to {labels.max()}, but {len(classes)} {_NAMES}. Count them from 0."
        )
    return classes, labels


def _pixels(values: np.ndarray, what: str) -> np.ndarray:
    values = values[..., None] if values.ndim == 3 else values
    if values.ndim == 4 and values.shape[3] not in (1, 3):
        values = values.transpose(0, 2, 3, 1)
    if values.ndim != 4 or values.shape[3] not in (1, 3) or not values.size or values.dtype.kind not in "iuf":
        raise InputError(f"{what} holds no grey or RGB images. Save it as N×H×W×3, N×3×H×W or N×H×W.")
    if not 0 <= values.min() <= values.max() <= 255:
        raise InputError(
            f"{what} has values from {values.min():g} to {values.max():g}. Save it as 0 to 255, or 0 to 1."
        )
    if values.dtype.kind == "f":
        values = np.rint(values * (255 if values.max() <= 1 else 1))
    return np.ascontiguousarray(np.broadcast_to(values, (*values.shape[:3], 3)), np.uint8)
