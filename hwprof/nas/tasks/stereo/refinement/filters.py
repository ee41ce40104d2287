"""The refinement steps that work on the disparity map, which is in float32 pixels, with NaN for no estimate."""

import cv2
import numpy as np

# The median and the speckle filter work on integers, with this many levels for one pixel of disparity.
_LEVELS_PER_PIXEL = 16
_LARGEST_BYTE = 255
_MEDIAN_WINDOW = 15
_SHARPEN_AMOUNT = 0.8
_DIFFUSION_ROUNDS = 15
_DIFFUSION_RATE = 0.2
# A difference of this many pixels halves the diffusion between two neighbours.
_DIFFUSION_EDGE = 30.0
# The two views agree on a pixel if their disparities differ by at most this.
_LEFT_RIGHT_TOLERANCE = 1
# A speckle is a region whose neighbouring disparities differ by at most the range. It has at most so many pixels,
# and at most one in so many of the map's.
_SPECKLE_RANGE = 1
_MOST_SPECKLE_PIXELS = 600
_MAP_PIXELS_PER_SPECKLE_PIXEL = 20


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


def left_right_consistent(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Returns a mask of the left view's pixels whose match in the right view leads back to them.

    `left` and `right` are the two views' whole disparities.
    """
    matched_columns = np.arange(left.shape[1]) - left
    at_match = np.take_along_axis(right, matched_columns.clip(0), 1)
    return (matched_columns >= 0) & (np.abs(at_match - left) <= _LEFT_RIGHT_TOLERANCE)


def despeckle_and_fill(disparity: np.ndarray) -> np.ndarray:
    """Returns a map after what follows LRCSGM's left-right check: speckle removal, gap filling and a median."""
    no_estimate = -1
    levels = np.where(np.isnan(disparity), no_estimate, np.rint(disparity * _LEVELS_PER_PIXEL)).astype(np.int16)
    cv2.filterSpeckles(
        levels,
        newVal=no_estimate,
        maxSpeckleSize=min(_MOST_SPECKLE_PIXELS, disparity.size // _MAP_PIXELS_PER_SPECKLE_PIXEL),
        maxDiff=_SPECKLE_RANGE * _LEVELS_PER_PIXEL,
    )
    return median(fill_gaps(np.where(levels < 0, np.nan, disparity)))


def fill_gaps(disparity: np.ndarray) -> np.ndarray:
    """Returns a map without NaN, by KITTI's rule: a gap in a row takes the smaller disparity of its two neighbours.

    Empty rows are then filled likewise along the columns, and an empty map with zeros.
    """
    along_rows = _fill_rows(disparity)
    along_columns = _fill_rows(along_rows.T).T
    return np.nan_to_num(along_columns).astype(np.float32, order="C")


def _fill_rows(values: np.ndarray) -> np.ndarray:
    from_left = _fill_forwards(values)
    from_right = _fill_forwards(values[:, ::-1])[:, ::-1]
    return np.fmin(from_left, from_right)


def _fill_forwards(rows: np.ndarray) -> np.ndarray:
    """Replaces each NaN by the last number before it in its row, if there is one."""
    known_columns = np.where(np.isnan(rows), 0, np.arange(rows.shape[1]))
    return np.take_along_axis(rows, np.maximum.accumulate(known_columns, axis=1), 1)
