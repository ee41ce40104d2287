"""OpenCV's semi-global block matching (SGBM): the baseline for a network, and a check for swapped views."""

import math

import cv2
import numpy as np

from hwprof.data.stereo.pairs import StereoPair
from hwprof.errors import InputError
from hwprof.nas.tasks.stereo.refinement.filters import fill_gaps

# SGBM's best mode keeps two volumes of 16-bit costs. Past this many, its single-pass mode takes over.
_MOST_COSTS = 1 << 30
# Its range must be a multiple of this.
_RANGE_STEP = 16
# Its output is in fixed point.
_LEVELS_PER_PIXEL = 16
# Narrower views are extended on the right.
_LEAST_WIDTH = 8

# The check for swapped views runs on images of at most this width, over this many disparities.
_CHECK_WIDTH = 320
_CHECK_DISPARITIES = 64
# Views are swapped if the other way round this many times more pixels find a match, and more than this share of all.
_SWAPPED_RATIO = 1.5
_SWAPPED_LEAST_SHARE = 0.3


def sgbm(pair: StereoPair, disparities: int) -> np.ndarray:
    """Returns SGBM's disparity map of a pair, with its gaps filled by KITTI's rule."""
    return fill_gaps(_match_with_gaps(_grey(pair.left), _grey(pair.right), disparities))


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
    return (_match_with_gaps(left, right, _CHECK_DISPARITIES) >= 1).mean()


def _grey(view: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(view, cv2.COLOR_RGB2GRAY)


def _match_with_gaps(left: np.ndarray, right: np.ndarray, disparities: int) -> np.ndarray:
    """Returns SGBM's map of two grey views, with NaN where it finds no match."""
    searched = math.ceil(disparities / _RANGE_STEP) * _RANGE_STEP
    width = left.shape[1]
    # SGBM gives nothing for as many columns as it searches disparities, so both views are extended on the left.
    padding = (0, 0), (searched, max(_LEAST_WIDTH - width, 0))
    matcher = cv2.StereoSGBM.create(
        numDisparities=searched,
        blockSize=5,
        P1=200,
        P2=800,
        disp12MaxDiff=1,
        preFilterCap=63,
        uniquenessRatio=10,
        speckleWindowSize=100,
        speckleRange=2,
        mode=cv2.STEREO_SGBM_MODE_HH if left.size * searched <= _MOST_COSTS else cv2.STEREO_SGBM_MODE_SGBM,
    )
    padded_levels = matcher.compute(np.pad(left, padding, "edge"), np.pad(right, padding, "edge"))
    levels = padded_levels[:, searched : searched + width]
    return np.where(levels < 0, np.nan, levels / _LEVELS_PER_PIXEL).astype(np.float32)
