"""Reads prepared inputs: an `.npy`, an `.npz`, or a folder with one such file for each input."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from hwprof.data.labelled_images.arrays import load_npz, reading_arrays
from hwprof.errors import InputError
from hwprof.graph.sizes import format_sizes

SUFFIXES = (".npy", ".npz")
# The keys that a model's only input and the labels may have, in order of preference.
_INPUT_KEYS = ("x_train", "train_images", "x", "images", "inputs", "data", "arr_0")
_LABEL_KEYS = ("y_train", "train_labels", "y", "labels", "label")


def array_files(folder: Path) -> list[Path]:
    """Returns the files of arrays in a folder, without hidden ones."""
    return [path for path in sorted(folder.glob("[!.]*")) if path.suffix.lower() in SUFFIXES]


def read_file(path: Path, names: Collection[str]) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    """Returns the file's array for each of a model's inputs, and its labels if it has any."""
    if path.suffix.lower() == ".npy":
        with reading_arrays(path):
            arrays = {_INPUT_KEYS[-1]: np.asarray(np.load(path, mmap_mode="r"))}
    else:
        arrays = dict(load_npz(path))
    labels = next((arrays[key] for key in _LABEL_KEYS if key in arrays and key not in map(str.lower, names)), None)
    keys = {name: name.lower() for name in names}
    if len(keys) == 1:
        unlabelled = [key for key in arrays if key not in _LABEL_KEYS]
        known = [key for key in (*keys.values(), *_INPUT_KEYS) if key in arrays]
        if known or len(unlabelled) == 1:
            keys = dict.fromkeys(names, (known or unlabelled)[0])
    if missing := [name for name, key in keys.items() if key not in arrays]:
        example = ", ".join(f"{name!r}: …" for name in names)
        raise InputError(
            f"{path} has no array for the input {missing[0]!r}, only {', '.join(map(repr, arrays))}. "
            f"Save one for each: numpy.savez(file, **{{{example}}})."
        )
    return {name: arrays[key] for name, key in keys.items()}, labels


def read_files(paths: Sequence[Path], names: Collection[str]) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    """Does what `read_file` does for several files, each of which becomes one entry of the first axis."""
    files = []
    for path in paths:
        arrays, label = read_file(path, names)
        files.append(({name: np.array(array) for name, array in arrays.items()}, label))
        for name, array in arrays.items():
            if array.shape != (first := files[0][0][name].shape):
                raise InputError(
                    f"{path} has the shape {format_sizes(array.shape)}, but {paths[0].name} has {format_sizes(first)}. "
                    "Pad or resize all inputs to the size that you deploy."
                )
    labels = [label.ravel() for _, label in files if label is not None]
    stacked = {name: np.stack([arrays[name] for arrays, _ in files]) for name in names}
    return stacked, np.concatenate(labels) if len(labels) == len(files) else None
