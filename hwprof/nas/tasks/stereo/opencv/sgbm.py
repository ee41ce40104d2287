"""OpenCV's semi-global block matching (SGBM): the baseline for a network, and a check for swapped views."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from hwprof.data.stereo.pairs import Frame, StereoPair
from hwprof.errors import InputError
from hwprof.nas.tasks.stereo.refinement.filters import fill_gaps, two_small_medians

# By their names in OpenCV, without MODE_.
MODES = ("SGBM_3WAY", "SGBM", "HH4", "HH")
# These keep two volumes of 16-bit costs, of which they are given at most so many.
_TWO_PASS_MODES = ("HH4", "HH")
_MOST_COSTS = 1 << 30
# SGBM's range must be a multiple of this.
_RANGE_STEP = 16
# Its output is in fixed point.
_LEVELS_PER_PIXEL = 16
# Smaller views are extended on the right and below.
_LEAST_SIDE = 8
# The largest penalty that its 16-bit sums have room for.
_MOST_PENALTY = 8000

# The check for swapped views runs on images of at most this width, over this many disparities.
_CHECK_WIDTH = 320
_CHECK_DISPARITIES = 64
# Views are swapped if the other way round this many times more pixels find a match, and more than this share of all.
_SWAPPED_RATIO = 1.5
_SWAPPED_LEAST_SHARE = 0.3


@dataclass(frozen=True)
class SgbmSetting:
    """A way to run SGBM on grey images. Gaps in its map are filled by KITTI's rule.

    Attributes:
        mode: One of `MODES`.
        rows: The images shrink by this factor in height.
        columns: They shrink by this in width.
        block: The side of the matched block.
        step_penalty: P1, for each pixel of the block.
        jump_penalty: P2, likewise.
        filter_cap: `preFilterCap`.
        uniqueness: `uniquenessRatio`.
        speckle_pixels: The size of the largest speckle that is removed, in pixels of the whole frame.
        medians: How many 5×5 medians follow: none or two.
    """

    mode: str
    rows: int = 1
    columns: int = 1
    block: int = 3
    step_penalty: int = 16
    jump_penalty: int = 128
    filter_cap: int = 15
    uniqueness: int = 5
    speckle_pixels: int = 400
    medians: int = 2

    def __str__(self) -> str:
        size = "full size" if self.rows == self.columns == 1 else f"1/{self.rows} height, 1/{self.columns} width"
        step, jump = self._penalties
        return (
            f"MODE_{self.mode}, {size}, block {self.block}, P1 {step}, P2 {jump}, preFilterCap {self.filter_cap}, "
            f"uniqueness {self.uniqueness}, speckle window {self._speckle_window}, {self.medians} medians"
        )

    def fits_in_memory(self, frame: Frame, disparities: int) -> bool:
        """Returns whether its volumes for such a frame take at most a few gigabytes."""
        costs = math.prod(frame) * disparities / (self.rows * self.columns**2)
        return self.mode not in _TWO_PASS_MODES or costs <= _MOST_COSTS

    def match(self, pair: StereoPair, disparities: int) -> np.ndarray:
        """Returns a pair's disparity map, at the frame's size and without gaps."""
        height, width = pair.frame
        left, right = self._shrunken(pair.left), self._shrunken(pair.right)
        disparity = fill_gaps(self.match_with_gaps(left, right, math.ceil(disparities / self.columns)))
        if self.medians:
            disparity = two_small_medians(disparity)
        if disparity.shape == pair.frame:
            return disparity
        size = disparity.shape[1] * self.columns, disparity.shape[0] * self.rows
        return cv2.resize(disparity * self.columns, size)[:height, :width]

    def match_with_gaps(self, left: np.ndarray, right: np.ndarray, disparities: int) -> np.ndarray:
        """Returns the map of two grey views as they are, with NaN where it finds no match."""
        searched = math.ceil(disparities / _RANGE_STEP) * _RANGE_STEP
        height, width = left.shape
        step, jump = self._penalties
        matcher = cv2.StereoSGBM.create(
            numDisparities=searched,
            blockSize=self.block,
            P1=step,
            P2=jump,
            disp12MaxDiff=1,
            preFilterCap=self.filter_cap,
            uniquenessRatio=self.uniqueness,
            speckleWindowSize=self._speckle_window,
            speckleRange=2 if self.columns == 1 else 1,
            mode=getattr(cv2, f"STEREO_SGBM_MODE_{self.mode}"),
        )
        # SGBM gives nothing for as many columns as it searches disparities, so both views are extended on the left.
        borders = 0, max(_LEAST_SIDE - height, 0), searched, max(_LEAST_SIDE - width, 0)
        padded = [cv2.copyMakeBorder(view, *borders, cv2.BORDER_REPLICATE) for view in (left, right)]
        levels = matcher.compute(padded[0], padded[1])[:height, searched : searched + width]
        return np.where(levels < 0, np.float32(np.nan), levels * np.float32(1 / _LEVELS_PER_PIXEL))

    @property
    def _penalties(self) -> tuple[int, int]:
        area = self.block**2
        return min(self.step_penalty * area, _MOST_PENALTY), min(self.jump_penalty * area, _MOST_PENALTY)

    @property
    def _speckle_window(self) -> int:
        return self.speckle_pixels // (self.rows * self.columns)

    def _shrunken(self, view: np.ndarray) -> np.ndarray:
        """Whole blocks keep OpenCV on its fast path, so the view is first extended to a multiple of them."""
        grey = _grey(view)
        if self.rows == self.columns == 1:
            return grey
        height, width = grey.shape
        grey = cv2.copyMakeBorder(grey, 0, -height % self.rows, 0, -width % self.columns, cv2.BORDER_REPLICATE)
        size = grey.shape[1] // self.columns, grey.shape[0] // self.rows
        return cv2.resize(grey, size, interpolation=cv2.INTER_AREA)


# The setting that OpenCV's users mostly start from.
USUAL = SgbmSetting(
    "SGBM_3WAY", block=5, step_penalty=8, jump_penalty=32, filter_cap=63, uniqueness=10, speckle_pixels=100, medians=0
)


def refuse_swapped_views(pair: StereoPair) -> None:
    """Raises if far more pixels find a match with the views the other way round. It needs no ground truth."""
    height, width = pair.frame
    shrink = max(width / _CHECK_WIDTH, 1)
    small_size = round(width / shrink), max(round(height / shrink), 1)
    left = cv2.resize(_grey(pair.left), small_size, interpolation=cv2.INTER_AREA)
    right = cv2.resize(_grey(pair.right), small_size, interpolation=cv2.INTER_AREA)
    given = _matched_share(left, right)
    swapped = _matched_share(right, left)
    if swapped > max(_SWAPPED_RATIO * given, _SWAPPED_LEAST_SHARE):
        raise InputError(
            f"The views are swapped: {swapped:.0%} of the pixels find a match the other way round, and {given:.0%} "
            "this way. Give the left camera's image first, or pass --force if it is."
        )


def _matched_share(left: np.ndarray, right: np.ndarray) -> float:
    """Returns the share of the pixels that get a disparity of at least one."""
    return (replace(USUAL, mode="HH").match_with_gaps(left, right, _CHECK_DISPARITIES) >= 1).mean()


def _grey(view: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(view, cv2.COLOR_RGB2GRAY)
