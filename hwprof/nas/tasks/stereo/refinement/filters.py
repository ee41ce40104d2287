"""Steps on the disparity map: float32 pixels, NaN where there is no estimate."""

import cv2
import numpy as np

_MEDIAN_WINDOW, _MEDIAN_STEPS_A_PIXEL = 15, 16
_CONSISTENT = 1
_SPECKLE_PIXELS, _SPECKLE_RANGE = 600, 1
_LAST_MEDIAN_WINDOW = 15
_DIFFUSION_ROUNDS, _DIFFUSION_RATE, _DIFFUSION_EDGE = 15, 0.2, 30.0


def median(disparity: np.ndarray, window: int = _MEDIAN_WINDOW) -> np.ndarray:
    """OpenCV's fast median takes only bytes. A median commutes with clipping, so slices of 255 levels add up to it."""
    levels = np.rint(disparity.clip(0) * _MEDIAN_STEPS_A_PIXEL).astype(np.int32)
    total = np.zeros(disparity.shape, np.float32)
    for floor in range(0, int(levels.max()), 255):
        total += cv2.medianBlur((levels - floor).clip(0, 255).astype(np.uint8), window)
    return total / _MEDIAN_STEPS_A_PIXEL


def bilateral(disparity: np.ndarray) -> np.ndarray:
    return cv2.bilateralFilter(disparity, 9, 3, 3)


def binomial(disparity: np.ndarray) -> np.ndarray:
    weights = np.array([1, 4, 6, 4, 1], np.float32) / 16
    return cv2.sepFilter2D(disparity, -1, weights, weights, borderType=cv2.BORDER_REPLICATE)


def sharpen(disparity: np.ndarray) -> np.ndarray:
    """An unsharp mask of radius 1 and amount 0.8, kept within the map's range."""
    sharp = disparity + 0.8 * (disparity - cv2.GaussianBlur(disparity, (0, 0), 1))
    return sharp.clip(disparity.min(), disparity.max())


def diffusion(disparity: np.ndarray) -> np.ndarray:
    """Perona and Malik's: neighbours even out, the less the more they differ."""
    disparity = disparity.copy()
    for _ in range(_DIFFUSION_ROUNDS):
        down, across = (_DIFFUSION_RATE * _flow(np.diff(disparity, axis=axis)) for axis in (0, 1))
        disparity[:-1] += down
        disparity[1:] -= down
        disparity[:, :-1] += across
        disparity[:, 1:] -= across
    return disparity


def _flow(difference: np.ndarray) -> np.ndarray:
    return difference / (1 + np.square(difference / _DIFFUSION_EDGE))


def consistent(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Where the right view's whole disparities lead back to the left view's pixel."""
    matches = np.arange(left.shape[1]) - left
    return (matches >= 0) & (np.abs(np.take_along_axis(right, matches.clip(0), 1) - left) <= _CONSISTENT)


def mend(disparity: np.ndarray) -> np.ndarray:
    """LRCSGM after its left-right check: speckle removal, gap filling and a median."""
    levels = np.where(np.isnan(disparity), -1, np.rint(disparity * 16)).astype(np.int16)
    cv2.filterSpeckles(levels, -1, min(_SPECKLE_PIXELS, disparity.size // 20), _SPECKLE_RANGE * 16)
    return median(fill_gaps(np.where(levels < 0, np.nan, disparity)), _LAST_MEDIAN_WINDOW)


def fill_gaps(disparity: np.ndarray) -> np.ndarray:
    """KITTI's rule: a gap in a row takes its farther neighbour. Empty rows are filled likewise down the columns."""
    return np.nan_to_num(_fill_rows(_fill_rows(disparity).T).T).astype(np.float32, order="C")


def _fill_rows(values: np.ndarray) -> np.ndarray:
    def last_known(rows: np.ndarray) -> np.ndarray:
        places = np.where(np.isnan(rows), 0, np.arange(rows.shape[1]))
        return np.take_along_axis(rows, np.maximum.accumulate(places, axis=1), 1)

    return np.fmin(last_known(values), last_known(values[:, ::-1])[:, ::-1])
