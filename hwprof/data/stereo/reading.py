"""Reads a folder of stereo pairs."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from hwprof.data.image_file import read_image
from hwprof.data.stereo.agreement import check_agreement
from hwprof.data.stereo.images import read_disparity, read_views, size_of
from hwprof.data.stereo.layouts import PairFiles, find_pairs
from hwprof.data.stereo.pairs import NOC, OCC, StereoPair, choose_names
from hwprof.data.workdir import PathLike
from hwprof.errors import InputError
from hwprof.extras import require_extra

# Training keeps its frames in memory, at up to 18 bytes a pixel.
_MOST_PIXELS = 500_000_000


class PairFolder:
    """The named pairs of a folder, or all, each read when its turn comes. Without a folder, Middlebury's Motorcycle."""

    def __init__(self, folder: PathLike | None, names: Sequence[str] = (), scale: float | None = None) -> None:
        if scale is not None and not 0 < scale < np.inf:
            raise InputError("--disparity-scale must be a positive number, like 256.")
        self._scale = scale
        self._files = {} if folder is None else {files.name: files for files in find_pairs(Path(folder))}
        self.names = choose_names(list(self._files) or ["motorcycle"], [names] if isinstance(names, str) else names)

    @property
    def paths(self) -> list[Path]:
        """The files of all the folder's pairs, named or not."""
        pairs = self._files.values()
        return [
            path for files in pairs for path in (files.left, files.right, files.mask, *files.truths.values()) if path
        ]

    def __iter__(self) -> Iterator[StereoPair]:
        return (self._read(self._files[name]) if self._files else _motorcycle() for name in self.names)

    def _read(self, files: PairFiles) -> StereoPair:
        left, right = read_views(files.left, files.right)
        divisor = (lambda width, scale=self._scale: scale) if self._scale else files.divisor
        truths = {region: _sized(read_disparity(path, divisor), path, left) for region, path in files.truths.items()}
        if files.mask:
            visible = _sized(read_image(files.mask, as_data=True), files.mask, left)[..., 0] == 255
            truths[NOC] = np.where(visible, truths[OCC], np.nan)
        pair = StereoPair(files.name, left, right, truths)
        check_agreement(pair)
        return pair


def read_pairs(folder: PathLike | None, names: Sequence[str] = (), scale: float | None = None) -> list[StereoPair]:
    pairs: list[StereoPair] = []
    source = PairFolder(folder, names, scale)
    for pair in source:
        if not pairs and len(source.names) > (most := max(_MOST_PIXELS // pair.truth.size, 1)):
            raise InputError(f"{folder} has {len(source.names)} frames; {most} of this size fit. Choose with --frames.")
        pairs.append(pair)
    return pairs


def _sized(pixels: np.ndarray, path: Path, left: np.ndarray) -> np.ndarray:
    if pixels.shape[:2] != left.shape[:2]:
        problem = f"{path} and its views differ in size: {size_of(pixels)} against {size_of(left)}."
        raise InputError(f"{problem} Give the ground truth that was made for images of this size.")
    return pixels


def _motorcycle() -> StereoPair:
    require_extra("nas", "skimage")
    from skimage.data import stereo_motorcycle

    left, right, truth = stereo_motorcycle()
    return StereoPair("motorcycle", left, right, {OCC: np.where(np.isfinite(truth), truth, np.nan)})
