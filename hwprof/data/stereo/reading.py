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
_SAMPLE_NAME = "motorcycle"


class PairFolder:
    """The stereo pairs of a folder, each of which is read when iteration reaches it.

    Args:
        folder: Where to look. Without one, the only pair is Middlebury's Motorcycle.
        names: The frames to read. By default, all.
        scale: The stored value of one pixel of disparity. By default it follows from the files' format.
    """

    def __init__(self, folder: PathLike | None, names: Sequence[str] = (), scale: float | None = None) -> None:
        if scale is not None and not 0 < scale < np.inf:
            raise InputError("--disparity-scale must be a positive number, like 256.")
        self._scale = scale
        self._files = {} if folder is None else {files.name: files for files in find_pairs(Path(folder))}
        known = list(self._files) or [_SAMPLE_NAME]
        self.names = choose_names(known, [names] if isinstance(names, str) else names)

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
        scale = self._scale
        divisor = (lambda width: scale) if scale else files.divisor
        truths = {}
        for region, path in files.truths.items():
            truths[region] = read_disparity(path, divisor)
            _require_size_of_view(truths[region], path, left)
        if files.mask:
            mask = read_image(files.mask, as_data=True)
            _require_size_of_view(mask, files.mask, left)
            visible = mask[..., 0] == 255
            truths[NOC] = np.where(visible, truths[OCC], np.nan)
        pair = StereoPair(files.name, left, right, truths)
        check_agreement(pair)
        return pair


def read_pairs(folder: PathLike | None, names: Sequence[str] = (), scale: float | None = None) -> list[StereoPair]:
    """Returns all the pairs of a `PairFolder`, or refuses them if the first shows that they will not fit in memory."""
    pairs: list[StereoPair] = []
    source = PairFolder(folder, names, scale)
    for pair in source:
        if not pairs:
            count = len(source.names)
            most = max(_MOST_PIXELS // pair.truth.size, 1)
            if count > most:
                raise InputError(f"{folder} has {count} frames; {most} of this size fit. Choose with --frames.")
        pairs.append(pair)
    return pairs


def _require_size_of_view(pixels: np.ndarray, path: Path, left: np.ndarray) -> None:
    if pixels.shape[:2] != left.shape[:2]:
        problem = f"{path} and its views differ in size: {size_of(pixels)} against {size_of(left)}."
        raise InputError(f"{problem} Give the ground truth that was made for images of this size.")


def _motorcycle() -> StereoPair:
    require_extra("nas", "skimage")
    from skimage.data import stereo_motorcycle

    left, right, truth = stereo_motorcycle()
    return StereoPair(_SAMPLE_NAME, left, right, {OCC: np.where(np.isfinite(truth), truth, np.nan)})
