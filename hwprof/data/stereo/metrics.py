"""KITTI's errors: D1, and the shares of pixels that are off by more than 2 to 5 pixels."""

from dataclasses import dataclass

import numpy as np

from hwprof.data.stereo.pairs import StereoPair

_THRESHOLDS_PX = (2, 3, 4, 5)
# D1 counts an error that is over both this many pixels and this share of the true disparity.
_D1_PIXELS = 3
_D1_SHARE = 0.05
# The name of the region that stands for each frame's widest ground truth.
WIDEST = "widest"


@dataclass(frozen=True)
class Errors:
    """The errors of disparity maps, as percentages of the pixels that have ground truth.

    Attributes:
        pixels: The number of pixels that have ground truth.
        d1: Those that are off by more than both 3 pixels and 5% of the true disparity.
        over_2px: Those that are off by more than 2 pixels.
        over_3px: Those that are off by more than 3 pixels.
        over_4px: Those that are off by more than 4 pixels.
        over_5px: Those that are off by more than 5 pixels.
    """

    pixels: int
    d1: float
    over_2px: float
    over_3px: float
    over_4px: float
    over_5px: float


def wrong_pixels(disparity: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Returns the mask of the pixels that D1 counts as wrong. A pixel without an estimate is wrong."""
    error = np.abs(disparity - truth)
    return np.isfinite(truth) & ~((error <= _D1_PIXELS) | (error <= _D1_SHARE * truth))


class Tally:
    """Counts of wrong pixels that are summed over frames, for each region that has ground truth."""

    def __init__(self) -> None:
        self._counts: dict[str, np.ndarray] = {}

    def add(self, disparity: np.ndarray, pair: StereoPair) -> float:
        """Counts the errors of one frame's disparity map, and returns that frame's D1."""
        counts = {}
        for region, truth in {**pair.truths, WIDEST: pair.truth}.items():
            known = np.isfinite(truth)
            if known.any():
                counts[region] = _count_errors(disparity[known], truth[known])
                self._counts[region] = self._counts.get(region, 0) + counts[region]
        return _errors(counts[WIDEST]).d1

    @property
    def d1(self) -> float:
        """D1 over all frames, each against its widest ground truth."""
        return _errors(self._counts[WIDEST]).d1

    @property
    def regions(self) -> dict[str, Errors]:
        """The errors over all frames in each region, `NOC` or `OCC`."""
        return {region: _errors(counts) for region, counts in sorted(self._counts.items()) if region != WIDEST}


def _count_errors(disparity: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Returns a count of pixels for each field of `Errors`, in their order."""
    error = np.abs(disparity - truth)
    # Written so that NaN, a pixel without an estimate, is over every threshold.
    over = [(~(error <= threshold)).sum() for threshold in _THRESHOLDS_PX]
    return np.array([len(error), wrong_pixels(disparity, truth).sum(), *over])


def _errors(counts: np.ndarray) -> Errors:
    d1, over_2px, over_3px, over_4px, over_5px = (100 * counts[1:] / counts[0]).tolist()
    return Errors(
        pixels=int(counts[0]), d1=d1, over_2px=over_2px, over_3px=over_3px, over_4px=over_4px, over_5px=over_5px
    )
