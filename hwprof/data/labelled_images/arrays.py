"""Reads labelled images from an `.npz`."""

import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from hwprof.data.labelled_images.images import MOST_BYTES, Images, Labelled
from hwprof.errors import InputError
from hwprof.git_lfs import refuse_lfs_pointer

# The keys that the images and their labels may have, in order of preference.
_TRAINING_KEYS = (("x_train", "y_train"), ("train_images", "train_labels"), ("x", "y"), ("images", "labels"))
_TEST_KEYS = (("x_test", "y_test"), ("test_images", "test_labels"))
_NAMES_KEY = "class_names"
# NumPy's codes for the types of arrays: booleans, signed and unsigned integers and floats; bytes and Unicode.
_NUMERIC_TYPES = "biuf"
_TEXT_TYPES = "SU"


def read(path: Path) -> Labelled:
    """Returns the training images of an `.npz`, and its test images if it has any."""
    arrays = load_npz(path, {_NAMES_KEY, *(key for pair in _TRAINING_KEYS + _TEST_KEYS for key in pair)})
    keys = [_keys_in(arrays, _TRAINING_KEYS) or _TRAINING_KEYS[0]]
    if test_keys := _keys_in(arrays, _TEST_KEYS):
        keys.append(test_keys)
    if missing := " and ".join(key for pair in keys for key in pair if key not in arrays):
        raise InputError(f"{path} lacks {missing}. Save x_train and y_train, and perhaps x_test, y_test, {_NAMES_KEY}.")
    # The labels of both sets are numbered together, so that a class has one number.
    labels = [_labels(arrays[labels_key], f"{labels_key} of {path}") for _, labels_key in keys]
    classes, numbers = _numbered(np.concatenate(labels), arrays.get(_NAMES_KEY), path)
    training_count = len(labels[0])
    training = _images(arrays, keys[0], numbers[:training_count], path)
    test = _images(arrays, test_keys, numbers[training_count:], path) if test_keys else None
    return Labelled(classes, training, test)


def _keys_in(arrays: Mapping[str, np.ndarray], choices: Sequence[tuple[str, str]]) -> tuple[str, str] | None:
    """Returns the first pair of keys of which the file has at least one."""
    return next((pair for pair in choices if arrays.keys() & set(pair)), None)


def _images(arrays: Mapping[str, np.ndarray], keys: tuple[str, str], labels: np.ndarray, path: Path) -> Images:
    images_key, labels_key = keys
    pixels = as_pixels(arrays[images_key], f"{images_key} of {path}")
    if len(pixels) != len(labels):
        raise InputError(
            f"{path} has {len(pixels)} images in {images_key}, but {len(labels)} labels in {labels_key}. Save it again."
        )
    return Images(pixels, labels)


def load_npz(path: Path, wanted: Collection[str] | None = None) -> Mapping[str, np.ndarray]:
    """Returns a file's arrays, or only the `wanted` ones, by their keys in lower case."""
    with reading_arrays(path):
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise InputError(f"{path} unpacks to over {MOST_BYTES >> 30} GB, which is the limit. Save less in it.")
        with np.load(path) as file:
            return {key.lower(): np.asarray(file[key]) for key in file if wanted is None or key.lower() in wanted}


@contextmanager
def reading_arrays(path: Path) -> Iterator[None]:
    """Turns what NumPy raises for a damaged file into an error that names it."""
    try:
        yield
    except (ValueError, BadZipFile, EOFError, MemoryError, zlib.error) as error:
        refuse_lfs_pointer(path)
        raise InputError(
            f"{path} is damaged, or holds Python objects, which are never loaded. Save plain arrays with numpy.savez."
        ) from error


def _labels(values: np.ndarray, what: str) -> np.ndarray:
    """Returns one integer or name for each image, from those, from a column of them, or from one-hot rows."""
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    elif values.ndim == 2 and values.size and values.dtype.kind in _NUMERIC_TYPES and (values.sum(axis=1) == 1).all():
        values = values.argmax(axis=1)
    if values.ndim == 1 and values.dtype.kind in _TEXT_TYPES:
        return values.astype(str)
    is_numeric_list = values.ndim == 1 and values.dtype.kind in _NUMERIC_TYPES
    if not (is_numeric_list and (np.isfinite(values) & (values == np.floor(values))).all()):
        raise InputError(f"{what} is not one whole number or name for each image. Save it so, or as one-hot rows.")
    return values.astype(np.int64)


def _numbered(labels: np.ndarray, names: np.ndarray | None, path: Path) -> tuple[list[str], np.ndarray]:
    """Returns the names of the classes, and each label as an index into them."""
    if names is None or labels.dtype.kind == "U":
        found, numbers = np.unique(labels, return_inverse=True)
        return list(map(str, found)), numbers
    classes = [name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in names.ravel()]
    if len(labels) and not 0 <= labels.min() <= labels.max() < len(classes):
        raise InputError(
            f"{path} has labels from {labels.min()} to {labels.max()}, but {len(classes)} {_NAMES_KEY}. "
            "Count them from 0."
        )
    return classes, labels


def as_pixels(values: np.ndarray, what: str) -> np.ndarray:
    """Returns N×H×W×3 bytes, from grey or RGB images with channels first or last and values up to 1 or 255."""
    if values.ndim == 3:
        values = values[..., None]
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
