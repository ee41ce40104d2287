"""The pairs that a stereo network trains on, and those that it is scored on."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from hwprof.data.stereo.pairs import StereoPair, split_pairs
from hwprof.data.stereo.reading import read_pairs
from hwprof.data.workdir import PathLike
from hwprof.zoo.stereo.space import check_disparities

DEFAULT_DISPARITIES = 128
_MOTORCYCLE_DISPARITIES = 64
_FEWEST_ROWS = 48


@dataclass(frozen=True)
class StereoDataset:
    """`first` is a whole pair, also where a single one was cut into bands."""

    training: list[StereoPair]
    held_out: list[StereoPair]
    first: StereoPair
    disparities: int

    @property
    def fingerprint(self) -> str:
        """Tells whether the data is the same, wherever it lies."""
        check = 0
        for pair in (*self.training, *self.held_out):
            for array in (pair.left, pair.right, np.nan_to_num(pair.truth)):
                check = zlib.crc32(np.ascontiguousarray(array).data, check)
        return f"{len(self.training)} frames and {len(self.held_out)} held out, with checksum {check:08x}"

    @property
    def trained_on(self) -> frozenset[str]:
        """The checksums of the frames that training sees, if only in part."""
        return frozenset(pair.checksum for pair in (*self.training, self.first) if pair not in self.held_out)

    @property
    def warnings(self) -> list[str]:
        reach = Reach(self.disparities)
        reach.add(self.training + self.held_out)
        return reach.warnings

    def held_out_part(self, pixels: float) -> list[StereoPair]:
        """About this many of the held-out pixels: bands of rows through the middle of each frame's ground truth."""
        if sum(pair.truth.size for pair in self.held_out) <= pixels:
            return self.held_out
        width = max(pair.frame[1] for pair in self.held_out)
        pairs = self.held_out[: max(int(pixels / (_FEWEST_ROWS * width)), 1)]
        bands = []
        for pair in pairs:
            rows = min(max(int(pixels / len(pairs) / width), _FEWEST_ROWS), pair.frame[0])
            known = np.isfinite(pair.truth).nonzero()[0]
            top = min(max(int(known[len(known) // 2]) - rows // 2, 0), pair.frame[0] - rows)
            bands.append(pair.rows(top, top + rows))
        return bands


def flattery_warnings(seen: Sequence[str]) -> list[str]:
    """`seen` names the scored frames that the network has trained on."""
    if not seen:
        return []
    names = ", ".join(seen[:5]) + ", ..." * (len(seen) > 5)
    return [f"The network has trained on {names}, so these errors flatter it. Score it on frames that it never saw."]


class Reach:
    """Counts the true disparities that lie beyond a range."""

    def __init__(self, disparities: int) -> None:
        self._disparities, self._known, self._beyond, self._largest = disparities, 0, 0, 0.0

    def add(self, pairs: Iterable[StereoPair]) -> None:
        for pair in pairs:
            known = pair.truth[np.isfinite(pair.truth)]
            self._known += len(known)
            self._beyond += int((known > self._disparities).sum())
            self._largest = max(self._largest, float(known.max(initial=0)))

    @property
    def warnings(self) -> list[str]:
        if self._beyond <= 0.01 * self._known:
            return []
        return [
            f"{self._beyond / self._known:.0%} of the true disparities are beyond the range of {self._disparities}; "
            f"the largest is {self._largest:.0f}. Raise --disparities."
        ]


def load_dataset(
    data: PathLike | None,
    frames: Sequence[str],
    held_out: Sequence[str],
    scale: float | None,
    disparities: int | None,
    share: float = 0.25,
) -> StereoDataset:
    """Frames that are named in `held_out` need not be among `frames` too."""
    if disparities is None:
        disparities = _MOTORCYCLE_DISPARITIES if data is None else DEFAULT_DISPARITIES
    check_disparities(disparities)
    frames, held_out = ([names] if isinstance(names, str) else names for names in (frames, held_out))
    pairs = read_pairs(data, [*frames, *held_out] if frames else (), scale)
    return StereoDataset(*split_pairs(pairs, held_out, share), pairs[0], disparities)
