"""A stereo pair, and the choice of pairs for training and for scoring."""

import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from hwprof.errors import InputError

# KITTI's names for all pixels that have ground truth, and for those that both cameras see.
OCC, NOC = "occ", "noc"
_MOST_HELD_OUT = 8
_HELD_OUT_BAND = (0.4, 0.65)

Frame = tuple[int, int]


@dataclass(frozen=True, eq=False)
class StereoPair:
    """Images are height × width × RGB bytes. `truths` has the left view's disparity in pixels, NaN where unknown."""

    name: str
    left: np.ndarray
    right: np.ndarray
    truths: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def frame(self) -> Frame:
        return self.left.shape[0], self.left.shape[1]

    @property
    def truth(self) -> np.ndarray:
        """The widest, as on KITTI's leaderboard."""
        return self.truths[OCC if OCC in self.truths else NOC]

    @property
    def has_truth(self) -> bool:
        return bool(np.isfinite(self.truth).any())

    @property
    def checksum(self) -> str:
        """Tells the frame from others, whatever it is called."""
        return f"{zlib.crc32(np.ascontiguousarray(self.left).data):08x}"

    def rows(self, start: int, stop: int) -> "StereoPair":
        truths = {region: truth[start:stop] for region, truth in self.truths.items()}
        return StereoPair(f"{self.name} rows {start}-{stop - 1}", self.left[start:stop], self.right[start:stop], truths)


def split_pairs(
    pairs: Sequence[StereoPair], names: Sequence[str] = (), share: float = 0.25
) -> tuple[list[StereoPair], list[StereoPair]]:
    """Training and held-out pairs: those named, else the last ones, since neighbouring frames show one street."""
    if len(pairs) == 1 and not names:
        pair = pairs[0]
        top, bottom = (round(edge * pair.frame[0]) for edge in _HELD_OUT_BAND)
        training, held_out = [pair.rows(0, top), pair.rows(bottom, pair.frame[0])], [pair.rows(top, bottom)]
    else:
        known, count = [pair.name for pair in pairs], min(max(int(share * len(pairs) + 0.5), 1), _MOST_HELD_OUT)
        chosen = choose_names(known, names) if names else known[-count:]
        training, held_out = ([pair for pair in pairs if (pair.name in chosen) == out] for out in (False, True))
    training, held_out = ([pair for pair in side if pair.has_truth] for side in (training, held_out))
    if not training or not held_out:
        raise InputError("Both training and scoring need ground truth. Add frames, or hold out other ones.")
    return training, held_out


def choose_names(known: Sequence[str], names: Sequence[str]) -> list[str]:
    """In the order of `known`. KITTI's frame 000150_10 also answers to its file name, and to 000150 and 150."""

    def plain(name: str) -> str:
        return name.strip().lower().removesuffix(".png").lstrip("0")

    starts = Counter(plain(name).partition("_")[0] for name in known)
    spellings = {start: name for name in known if starts[start := plain(name).partition("_")[0]] == 1}
    spellings |= {plain(name): name for name in known} | {name: name for name in known}
    chosen = set()
    for name in names:
        if not name.strip() or not (found := spellings.get(name) or spellings.get(plain(name))):
            raise InputError(f"There is no frame {name!r} with ground truth. Choose from {known[0]} to {known[-1]}.")
        chosen.add(found)
    return [name for name in known if name in chosen or not names]
