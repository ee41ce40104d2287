"""The pairs that a stereo network trains on and those that it is scored on, and the warnings about them."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from hwprof.data.stereo.pairs import StereoPair, split_pairs
from hwprof.data.stereo.reading import read_pairs
from hwprof.data.workdir import PathLike
from hwprof.zoo.stereo.space import check_disparities

DEFAULT_DISPARITIES = 128
# The default for Middlebury's Motorcycle pair, which is used without --data.
_MOTORCYCLE_DISPARITIES = 64
# The least height of a band of rows that is scored in place of a whole frame.
_FEWEST_BAND_ROWS = 48
# More of the true disparities than this beyond the range get a warning.
_TOLERATED_BEYOND_SHARE = 0.01
_MOST_NAMED_FRAMES = 5


@dataclass(frozen=True)
class StereoDataset:
    """Stereo pairs, split into those to train on and those to score on.

    Attributes:
        training: The pairs to train on.
        held_out: The pairs to score on.
        first: The first pair that was read. It is whole, also where a single pair was cut into bands for the split.
        disparities: The network's range is from 0 to one less than this.
    """

    training: list[StereoPair]
    held_out: list[StereoPair]
    first: StereoPair
    disparities: int

    @property
    def fingerprint(self) -> str:
        """A description with a checksum, which tells whether the data is the same, wherever it lies."""
        checksum = 0
        for pair in (*self.training, *self.held_out):
            for array in (pair.left, pair.right, np.nan_to_num(pair.truth)):
                checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
        return f"{len(self.training)} frames and {len(self.held_out)} held out, with checksum {checksum:08x}"

    @property
    def trained_on(self) -> frozenset[str]:
        """The checksums of the frames that training sees, if only in part."""
        return frozenset(pair.checksum for pair in (*self.training, self.first) if pair not in self.held_out)

    @property
    def warnings(self) -> list[str]:
        """A warning if the range is too small for the data."""
        range_check = RangeCheck(self.disparities)
        range_check.add(self.training + self.held_out)
        return range_check.warnings

    def held_out_part(self, pixels: float) -> list[StereoPair]:
        """Returns about this many of the held-out pixels, as a band of rows from each of the first frames."""
        if sum(pair.truth.size for pair in self.held_out) <= pixels:
            return self.held_out
        width = max(pair.frame[1] for pair in self.held_out)
        frame_count = max(int(pixels / (_FEWEST_BAND_ROWS * width)), 1)
        pairs = self.held_out[:frame_count]
        rows = max(int(pixels / len(pairs) / width), _FEWEST_BAND_ROWS)
        return [_middle_band(pair, rows) for pair in pairs]


def _middle_band(pair: StereoPair, most_rows: int) -> StereoPair:
    """Returns a band of rows through the middle of a frame's ground truth."""
    height = pair.frame[0]
    rows = min(most_rows, height)
    known_rows = np.isfinite(pair.truth).nonzero()[0]
    middle = int(known_rows[len(known_rows) // 2])
    top = min(max(middle - rows // 2, 0), height - rows)
    return pair.rows(top, top + rows)


def leakage_warnings(seen: Sequence[str]) -> list[str]:
    """Returns a warning if `seen` names any scored frames that the network has trained on."""
    if not seen:
        return []
    names = ", ".join(seen[:_MOST_NAMED_FRAMES])
    if len(seen) > _MOST_NAMED_FRAMES:
        names += ", ..."
    return [f"The network has trained on {names}, so these errors flatter it. Score it on frames that it never saw."]


class RangeCheck:
    """Counts the true disparities that lie beyond a network's range."""

    def __init__(self, disparities: int) -> None:
        self._disparities = disparities
        self._known = 0
        self._beyond = 0
        self._largest = 0.0

    def add(self, pairs: Iterable[StereoPair]) -> None:
        """Counts the ground truth of more pairs."""
        for pair in pairs:
            known = pair.truth[np.isfinite(pair.truth)]
            self._known += len(known)
            self._beyond += int((known > self._disparities).sum())
            self._largest = max(self._largest, float(known.max(initial=0)))

    @property
    def warnings(self) -> list[str]:
        """A warning if too many are beyond the range."""
        if self._beyond <= _TOLERATED_BEYOND_SHARE * self._known:
            return []
        return [
            f"{self._beyond / self._known:.0%} of the true disparities are beyond the range of {self._disparities}; "
            f"the largest is {self._largest:.0f}. Raise --disparities."
        ]


def load_dataset(
    data: PathLike | None,
    *,
    frames: Sequence[str],
    held_out: Sequence[str],
    disparity_scale: float | None,
    disparities: int | None,
    held_out_share: float = 0.25,
) -> StereoDataset:
    """Reads the named `frames` of a folder, or all, and splits them.

    Frames that are named in `held_out` need not be among `frames` too. If it names none, the last `held_out_share` of
    the frames is held out.
    """
    if disparities is None:
        disparities = _MOTORCYCLE_DISPARITIES if data is None else DEFAULT_DISPARITIES
    check_disparities(disparities)
    frames = _as_names(frames)
    held_out = _as_names(held_out)
    pairs = read_pairs(data, [*frames, *held_out] if frames else (), disparity_scale)
    training_pairs, held_out_pairs = split_pairs(pairs, held_out, held_out_share)
    return StereoDataset(training=training_pairs, held_out=held_out_pairs, first=pairs[0], disparities=disparities)


def _as_names(names: Sequence[str]) -> Sequence[str]:
    """One name counts as a list of one, not as its letters."""
    return [names] if isinstance(names, str) else names
