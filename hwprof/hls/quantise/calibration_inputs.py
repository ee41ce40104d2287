"""Calibration inputs: NumPy files, a KITTI folder, or noise."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from hwprof.errors import InputError
from hwprof.graph.graph import Graph, Tensor
from hwprof.hls.source_model import Feed

MOST_SAMPLES = 64
_NOISE_SAMPLES, _NOISE_MACS = 8, 2e10
_CURE = (
    "Give --calibration a .npy file, a .npz file with an array for each input, a folder of either, or for a stereo "
    "network a KITTI 2015 folder. Arrays are as the model takes them, after your own pre-processing."
)


def noise(graph: Graph) -> list[Feed]:
    rng = np.random.default_rng(0)
    count = min(1 + int(_NOISE_MACS / (graph.macs + 1)), _NOISE_SAMPLES)
    return [{t.name: rng.standard_normal(t.shape, np.float32) for t in graph.inputs} for _ in range(count)]


def read_samples(path: Path, inputs: Sequence[Tensor]) -> list[Feed]:
    """At most `MOST_SAMPLES`, and a warning is due if there are that many."""
    if not path.exists():
        raise InputError(f"{path} does not exist. {_CURE}")
    if (path / "training").is_dir() or (path / "image_2").is_dir():
        return _stereo_crops(path, inputs)
    files = sorted(f for f in path.glob("[!.]*") if f.suffix.lower() in (".npy", ".npz")) if path.is_dir() else [path]
    samples: list[Feed] = []
    for file in files:
        if len(samples) < MOST_SAMPLES:
            samples += _read_file(file, inputs)
    if not samples:
        raise InputError(f"{path} holds no samples. {_CURE}")
    return samples[:MOST_SAMPLES]


def _read_file(path: Path, inputs: Sequence[Tensor]) -> list[Feed]:
    try:
        loaded = np.load(path, mmap_mode="r")
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise InputError(f"{path} is no NumPy file of plain arrays. {_CURE}") from error
    if len(arrays) == len(inputs) == 1:
        arrays = {inputs[0].name: next(iter(arrays.values()))}
    if missing := [tensor.name for tensor in inputs if tensor.name not in arrays]:
        raise InputError(f"{path} has no array {missing[0]!r}, only {list(arrays)}. {_CURE}")
    stacks = [_stack(arrays[tensor.name], tensor, path) for tensor in inputs]
    if len(set(map(len, stacks))) > 1:
        raise InputError(f"The arrays in {path} hold different numbers of samples. Give each input as many.")
    return [{t.name: values for t, values in zip(inputs, sample, strict=True)} for sample in zip(*stacks, strict=True)]


def _stack(array: np.ndarray, tensor: Tensor, path: Path) -> np.ndarray:
    """Any number of single samples or batches. A last batch that is short is filled from the start."""
    sample = tensor.shape[1:] or tensor.shape
    if array.shape[max(array.ndim - len(sample), 0) :] != sample or not array.size or array.dtype.kind not in "fiu":
        problem = f"{path} holds {array.dtype} of shape {array.shape}, but input {tensor.name!r} has {tensor.shape}."
        raise InputError(f"{problem} Stack one or more samples along the first axis, each with its axes in that order.")
    count = min(-(-array.size // tensor.elements), MOST_SAMPLES)
    stack = np.resize(array.reshape(-1)[: count * tensor.elements], (count, *tensor.shape)).astype(np.float32)
    if not np.isfinite(stack).all():
        raise InputError(f"{path} holds values that are not finite. Remove those samples.")
    return stack


def _stereo_crops(folder: Path, inputs: Sequence[Tensor]) -> list[Feed]:
    """The middle of each frame, standardised as for training. A smaller frame is mirrored outwards."""
    from hwprof.data.stereo.images import standardise
    from hwprof.data.stereo.reading import PairFolder

    if len(inputs) != 2 or any(len(tensor.shape) != 4 or tensor.shape[:2] != (1, 3) for tensor in inputs):
        raise InputError(f"{folder} holds stereo pairs, but the model does not take two RGB images. {_CURE}")

    def crop(image: np.ndarray, rows: int, columns: int) -> np.ndarray:
        grown = np.pad(
            image, [(0, max(rows - len(image), 0)), (0, max(columns - image.shape[1], 0)), (0, 0)], "reflect"
        )
        top, left = (len(grown) - rows) // 2, (grown.shape[1] - columns) // 2
        return standardise(grown[top : top + rows, left : left + columns]).transpose(2, 0, 1)[None]

    return [
        {t.name: crop(image, *t.shape[2:]) for t, image in zip(inputs, (pair.left, pair.right), strict=True)}
        for pair in islice(PairFolder(folder), MOST_SAMPLES)
    ]
