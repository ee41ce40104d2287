"""A stereo pair, and the choice of pairs for training and for scoring."""

import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from hwprof.errors import InputError

# KITTI's name for the region of all pixels that have ground truth, occluded ones too.
OCC = "occ"
# KITTI's name for the region of the pixels that both cameras see.
NOC = "noc"
_MOST_HELD_OUT = 8
# Of a single pair, the rows between these shares of its height are held out.
_BAND_TOP = 0.4
_BAND_BOTTOM = 0.65

# A height and a width.
Frame = tuple[int, int]


@dataclass(frozen=True, eq=False)
class StereoPair:
    """The two views of one frame, with its ground truth.

    The views are height × width × RGB bytes. For each region, `OCC` or `NOC`, `truths` has the left view's disparity
    in pixels, with NaN where it is unknown.
    """

    name: str
    left: np.ndarray
    right: np.ndarray
    truths: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def frame(self) -> Frame:
        return self.left.shape[0], self.left.shape[1]

    @property
    def truth(self) -> np.ndarray:
        """The ground truth of the widest region, as on KITTI's leaderboard."""
        return self.truths[OCC if OCC in self.truths else NOC]

    @property
    def has_truth(self) -> bool:
        return bool(np.isfinite(self.truth).any())

    @property
    def checksum(self) -> str:
        """A checksum of the left view, which identifies the frame whatever it is called."""
        return f"{zlib.crc32(np.ascontiguousarray(self.left).data):08x}"

    def rows(self, start: int, stop: int) -> "StereoPair":
        """Returns the band of rows from `start` up to, but not including, `stop`."""
        truths = {region: truth[start:stop] for region, truth in self.truths.items()}
        return StereoPair(f"{self.name} rows {start}-{stop - 1}", self.left[start:stop], self.right[start:stop], truths)


def split_pairs(
    pairs: Sequence[StereoPair], names: Sequence[str] = (), share: float = 0.25
) -> tuple[list[StereoPair], list[StereoPair]]:
    """Returns the pairs to train on and the held-out ones, without those that lack ground truth.

    Those in `names` are held out. By default it is the last `share` of them, since neighbouring frames show one
    street, or a band of rows if there is only one pair.
    """
    if len(pairs) == 1 and not names:
        (pair,) = pairs
        height = pair.frame[0]
        top = round(_BAND_TOP * height)
        bottom = round(_BAND_BOTTOM * height)
        training = [pair.rows(0, top), pair.rows(bottom, height)]
        held_out = [pair.rows(top, bottom)]
    else:
        known = [pair.name for pair in pairs]
        count = min(max(int(share * len(pairs) + 0.5), 1), _MOST_HELD_OUT)
        chosen = choose_names(known, names) if names else known[-count:]
        training = [pair for pair in pairs if pair.name not in chosen]
        held_out = [pair for pair in pairs if pair.name in chosen]
    training = [pair for pair in training if pair.has_truth]
    held_out = [pair for pair in held_out if pair.has_truth]
    if not training or not held_out:
        raise InputError("Both training and scoring need ground truth. Add frames, or hold out other ones.")
    return training, held_out


def choose_names(known: Sequence[str], names: Sequence[str]) -> list[str]:
    """Returns the known frames that `names` mean, or all of them without names, in the order of `known`.

    KITTI's frame 000150_10 also answers to its file name, and to 000150 and 150.
    """
    if not names:
        return list(known)
    spellings = _spellings(known)
    chosen = set()
    for name in names:
        found = spellings.get(name) or spellings.get(_normalised(name))
        if not name.strip() or not found:
            raise InputError(f"There is no frame {name!r} with ground truth. Choose from {known[0]} to {known[-1]}.")
        chosen.add(found)
    return [name for name in known if name in chosen]


def _spellings(known: Sequence[str]) -> dict[str, str]:
    """Returns the frame that each spelling means. An exact name wins over a normalised one, and that over a prefix."""
    prefixes = [_normalised(name).partition("_")[0] for name in known]
    counts = Counter(prefixes)
    by_prefix = {prefix: name for prefix, name in zip(prefixes, known, strict=True) if counts[prefix] == 1}
    return by_prefix | {_normalised(name): name for name in known} | {name: name for name in known}


def _normalised(name: str) -> str:
    return name.strip().lower().removesuffix(".png").lstrip("0")
