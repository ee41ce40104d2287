"""Calibration inputs: NumPy files, a KITTI folder, or noise."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from hwprof.errors import InputError
from hwprof.graph.graph import Graph, Tensor
from hwprof.hls.design import ceil_div
from hwprof.hls.source_model import Feed

MAX_SAMPLES = 64
_MAX_NOISE_SAMPLES = 8
# A large model gets fewer samples of noise: after the first, as many as take this many MACs together.
_NOISE_MAC_BUDGET = 2e10
_ADVICE = (
    "Give --calibration a .npy file, a .npz file with an array for each input, a folder of either, or for a stereo "
    "network a KITTI 2015 folder. Arrays are as the model takes them, after your own pre-processing."
)


def noise(graph: Graph) -> list[Feed]:
    """Returns samples of normal noise for the graph's inputs, the same on every call."""
    rng = np.random.default_rng(0)
    count = min(1 + int(_NOISE_MAC_BUDGET / (graph.macs + 1)), _MAX_NOISE_SAMPLES)
    return [
        {tensor.name: rng.standard_normal(tensor.shape, np.float32) for tensor in graph.inputs} for _ in range(count)
    ]


def read_samples(path: Path, inputs: Sequence[Tensor]) -> list[Feed]:
    """Returns the first `MAX_SAMPLES` samples of a file or folder. The caller warns if there are that many."""
    if not path.exists():
        raise InputError(f"{path} does not exist. {_ADVICE}")
    if (path / "training").is_dir() or (path / "image_2").is_dir():
        return _stereo_samples(path, inputs)
    samples: list[Feed] = []
    for file in _numpy_files(path) if path.is_dir() else [path]:
        samples += _read_file(file, inputs)
        if len(samples) >= MAX_SAMPLES:
            break
    if not samples:
        raise InputError(f"{path} holds no samples. {_ADVICE}")
    return samples[:MAX_SAMPLES]


def _numpy_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("[!.]*") if file.suffix.lower() in (".npy", ".npz"))


def _read_file(path: Path, inputs: Sequence[Tensor]) -> list[Feed]:
    try:
        loaded = np.load(path, mmap_mode="r")
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise InputError(f"{path} is no NumPy file of plain arrays. {_ADVICE}") from error
    names = [tensor.name for tensor in inputs]
    if len(arrays) == len(names) == 1:  # A single array may have any name.
        arrays = {names[0]: next(iter(arrays.values()))}
    if missing := [name for name in names if name not in arrays]:
        raise InputError(f"{path} has no array {missing[0]!r}, only {list(arrays)}. {_ADVICE}")

    stacks = [_stack(arrays[tensor.name], tensor, path) for tensor in inputs]
    if len({len(stack) for stack in stacks}) > 1:
        raise InputError(f"The arrays in {path} hold different numbers of samples. Give each input as many.")
    return [dict(zip(names, sample, strict=True)) for sample in zip(*stacks, strict=True)]


def _stack(array: np.ndarray, tensor: Tensor, path: Path) -> np.ndarray:
    """Returns the array as a stack of values for `tensor`.

    It may hold any number of single samples or batches. A last batch that is short is filled from the start.
    """
    sample_shape = tensor.shape[1:] or tensor.shape
    last_axes = array.shape[max(array.ndim - len(sample_shape), 0) :]
    is_numeric = array.dtype.kind in "fiu"
    if last_axes != sample_shape or not array.size or not is_numeric:
        problem = f"{path} holds {array.dtype} of shape {array.shape}, but input {tensor.name!r} has {tensor.shape}."
        raise InputError(f"{problem} Stack one or more samples along the first axis, each with its axes in that order.")
    count = min(ceil_div(array.size, tensor.elements), MAX_SAMPLES)
    values = array.reshape(-1)[: count * tensor.elements]
    stack = np.resize(values, (count, *tensor.shape)).astype(np.float32)
    if not np.isfinite(stack).all():
        raise InputError(f"{path} holds values that are not finite. Remove those samples.")
    return stack


def _stereo_samples(folder: Path, inputs: Sequence[Tensor]) -> list[Feed]:
    """Returns the middle of each pair of frames, standardised as for training."""
    from hwprof.data.stereo.images import standardise
    from hwprof.data.stereo.reading import PairFolder

    if len(inputs) != 2 or any(len(tensor.shape) != 4 or tensor.shape[:2] != (1, 3) for tensor in inputs):
        raise InputError(f"{folder} holds stereo pairs, but the model does not take two RGB images. {_ADVICE}")

    def as_input(image: np.ndarray, tensor: Tensor) -> np.ndarray:
        _, _, rows, columns = tensor.shape
        return standardise(_centre_crop(image, rows, columns)).transpose(2, 0, 1)[None]

    left, right = inputs
    return [
        {left.name: as_input(pair.left, left), right.name: as_input(pair.right, right)}
        for pair in islice(PairFolder(folder), MAX_SAMPLES)
    ]


def _centre_crop(image: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Returns the middle of an image whose channels come last. One that is too small is mirrored outwards."""
    missing_rows = max(rows - image.shape[0], 0)
    missing_columns = max(columns - image.shape[1], 0)
    padded = np.pad(image, [(0, missing_rows), (0, missing_columns), (0, 0)], "reflect")
    top = (padded.shape[0] - rows) // 2
    left = (padded.shape[1] - columns) // 2
    return padded[top : top + rows, left : left + columns]
