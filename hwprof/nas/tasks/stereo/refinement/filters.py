"""The refinement steps that work on the disparity map, which is in float32 pixels, with NaN for no estimate."""

import cv2
import numpy as np

from hwprof.nas.tasks.stereo.refinement.compiling import compiled
from hwprof.zoo.stereo.genotype import Preparation

# The median and the speckle filter work on integers, with this many levels for one pixel of disparity.
_LEVELS_PER_PIXEL = 16
_LARGEST_BYTE = 255
_MEDIAN_WINDOW = 15
_SHARPEN_AMOUNT = 0.8
_DIFFUSION_ROUNDS = 15
_DIFFUSION_RATE = 0.2
# A difference of this many pixels halves the diffusion between two neighbours.
_DIFFUSION_EDGE = 30.0
# A speckle is a region whose neighbouring disparities differ by at most the range. It has at most so many pixels,
# and at most one in so many of the map's. The first two are in pixels of the whole frame.
_SPECKLE_RANGE = 1.4
_MOST_SPECKLE_PIXELS = 300
_MAP_PIXELS_PER_SPECKLE_PIXEL = 20
# The largest window for which OpenCV has a vectorised median of floats.
_SMALL_MEDIAN_WINDOW = 5


def median(disparity: np.ndarray) -> np.ndarray:
    """Returns the 15×15 median of a map, to a sixteenth of a pixel."""
    levels = np.rint(disparity.clip(0) * _LEVELS_PER_PIXEL).astype(np.int32)
    total = np.zeros(disparity.shape, np.float32)
    # OpenCV's fast median takes only bytes. A median commutes with clipping, so slices of 255 levels add up to it.
    for floor in range(0, int(levels.max()), _LARGEST_BYTE):
        total += cv2.medianBlur((levels - floor).clip(0, _LARGEST_BYTE).astype(np.uint8), _MEDIAN_WINDOW)
    return total / _LEVELS_PER_PIXEL


def bilateral(disparity: np.ndarray) -> np.ndarray:
    """Returns a map after a 9×9 bilateral filter, which smooths it but keeps its edges."""
    return cv2.bilateralFilter(disparity, d=9, sigmaColor=3, sigmaSpace=3)


def binomial(disparity: np.ndarray) -> np.ndarray:
    """Returns a map after a 5×5 binomial blur."""
    weights = np.array([1, 4, 6, 4, 1], np.float32) / 16
    return cv2.sepFilter2D(disparity, ddepth=-1, kernelX=weights, kernelY=weights, borderType=cv2.BORDER_REPLICATE)


def sharpen(disparity: np.ndarray) -> np.ndarray:
    """Returns a map after an unsharp mask of radius 1, kept within the map's range."""
    blurred = cv2.GaussianBlur(disparity, ksize=(0, 0), sigmaX=1)
    sharp = disparity + _SHARPEN_AMOUNT * (disparity - blurred)
    return sharp.clip(disparity.min(), disparity.max())


def diffusion(disparity: np.ndarray) -> np.ndarray:
    """Returns a map after Perona and Malik's diffusion, in which neighbours even out, the less the more they differ."""
    disparity = disparity.copy()
    for _ in range(_DIFFUSION_ROUNDS):
        vertical = _DIFFUSION_RATE * _flow(np.diff(disparity, axis=0))
        horizontal = _DIFFUSION_RATE * _flow(np.diff(disparity, axis=1))
        disparity[:-1] += vertical
        disparity[1:] -= vertical
        disparity[:, :-1] += horizontal
        disparity[:, 1:] -= horizontal
    return disparity


def _flow(difference: np.ndarray) -> np.ndarray:
    return difference / (1 + np.square(difference / _DIFFUSION_EDGE))


def without_speckles(disparity: np.ndarray, preparation: Preparation) -> np.ndarray:
    """Returns a map of the matched size with NaN in place of small regions that stand out from their surroundings."""
    no_estimate = -1
    levels = np.fmax(disparity * np.float32(_LEVELS_PER_PIXEL), no_estimate).astype(np.int16)
    most_pixels = _MOST_SPECKLE_PIXELS // (preparation.rows * preparation.columns)
    cv2.filterSpeckles(
        levels,
        newVal=no_estimate,
        maxSpeckleSize=min(most_pixels, disparity.size // _MAP_PIXELS_PER_SPECKLE_PIXEL),
        maxDiff=_SPECKLE_RANGE * _LEVELS_PER_PIXEL / preparation.columns,
    )
    return np.where(levels < 0, np.float32(np.nan), disparity)


def two_small_medians(disparity: np.ndarray) -> np.ndarray:
    """Returns a map after two 5×5 medians, which take a hundredth of the time of one large one."""
    return cv2.medianBlur(cv2.medianBlur(disparity, _SMALL_MEDIAN_WINDOW), _SMALL_MEDIAN_WINDOW)


def fill_gaps(disparity: np.ndarray) -> np.ndarray:
    """Returns a map without NaN, by KITTI's rule: a gap in a row takes the smaller disparity of its two neighbours.

    Empty rows are then filled likewise along the columns, and an empty map with zeros.
    """
    filled = np.array(disparity, np.float32, order="C")
    _fill_rows(filled)
    if np.isnan(filled[:, 0]).any():
        columns = filled.T.copy()
        _fill_rows(columns)
        filled = np.nan_to_num(columns).T.copy()
    return filled


@compiled
def _fill_rows(values: np.ndarray) -> None:
    for row in values:
        gap_start = 0
        before = np.float32(np.nan)
        for x, value in enumerate(row):
            if not np.isnan(value):
                for gap in range(gap_start, x):
                    row[gap] = np.fmin(before, value)
                gap_start = x + 1
                before = value
        row[gap_start:] = before
