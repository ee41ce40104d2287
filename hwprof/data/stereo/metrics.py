"""KITTI's errors: D1, and the shares of pixels that are off by more than 2 to 5 pixels."""

from dataclasses import dataclass

import numpy as np

from hwprof.data.stereo.pairs import StereoPair

_THRESHOLDS = (2, 3, 4, 5)
# Stands for each frame's widest ground truth.
WIDEST = "widest"


@dataclass(frozen=True)
class Errors:
    """Percentages of the `pixels` that have ground truth."""

    pixels: int
    d1: float
    over_2px: float
    over_3px: float
    over_4px: float
    over_5px: float


def wrong_pixels(disparity: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Where the error exceeds both 3 pixels and 5% of the truth. A pixel without an estimate is wrong."""
    error = np.abs(disparity - truth)
    return np.isfinite(truth) & ~((error <= 3) | (error <= 0.05 * truth))


class Tally:
    """Pools pixels over frames, for each region that has ground truth."""

    def __init__(self) -> None:
        self._counts: dict[str, np.ndarray] = {}

    def add(self, disparity: np.ndarray, pair: StereoPair) -> float:
        """Returns this frame's D1."""
        counts = {}
        for region, truth in {**pair.truths, WIDEST: pair.truth}.items():
            if (known := np.isfinite(truth)).any():
                error = np.abs(disparity[known] - truth[known])
                over = [(~(error <= pixels)).sum() for pixels in _THRESHOLDS]
                counts[region] = np.array([len(error), wrong_pixels(disparity[known], truth[known]).sum(), *over])
                self._counts[region] = self._counts.get(region, 0) + counts[region]
        return _errors(counts[WIDEST]).d1

    @property
    def d1(self) -> float:
        return _errors(self._counts[WIDEST]).d1

    @property
    def regions(self) -> dict[str, Errors]:
        return {region: _errors(counts) for region, counts in sorted(self._counts.items()) if region != WIDEST}


def _errors(counts: np.ndarray) -> Errors:
    return Errors(int(counts[0]), *(100 * counts[1:] / counts[0]).tolist())
