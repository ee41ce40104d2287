"""OpenCV's semi-global block matching, the rival that a network has to beat."""

import cv2
import numpy as np

from hwprof.data.stereo.pairs import StereoPair
from hwprof.errors import InputError
from hwprof.nas.tasks.stereo.refinement.filters import fill_gaps

# Its best mode keeps two volumes of 16-bit costs. Past this many, the single pass takes over.
_MOST_COSTS = 1 << 30
_SMALL_WIDTH, _SMALL_RANGE = 320, 64


def sgbm(pair: StereoPair, disparities: int) -> np.ndarray:
    return fill_gaps(_with_gaps(_grey(pair.left), _grey(pair.right), disparities))


def check_order(pair: StereoPair) -> None:
    """Without ground truth, swapped views show in that far more pixels find a match the other way round."""
    shrink = max(pair.frame[1] / _SMALL_WIDTH, 1)
    size = round(pair.frame[1] / shrink), max(round(pair.frame[0] / shrink), 1)
    left, right = (cv2.resize(_grey(view), size, interpolation=cv2.INTER_AREA) for view in (pair.left, pair.right))
    given, swapped = ((_with_gaps(*views, _SMALL_RANGE) >= 1).mean() for views in ((left, right), (right, left)))
    if swapped > max(1.5 * given, 0.3):
        raise InputError(
            f"The views are swapped: {swapped:.0%} of the pixels find a match the other way round, and {given:.0%} "
            "this way. Give the left camera's image first, or pass --force if it is."
        )


def _grey(view: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(view, cv2.COLOR_RGB2GRAY)


def _with_gaps(left: np.ndarray, right: np.ndarray, disparities: int) -> np.ndarray:
    """It gives nothing for the first columns, so both views are extended on the left."""
    count = -(-disparities // 16) * 16
    views = [np.pad(view, ((0, 0), (count, max(8 - view.shape[1], 0))), "edge") for view in (left, right)]
    matcher = cv2.StereoSGBM.create(
        numDisparities=count, blockSize=5, P1=200, P2=800, disp12MaxDiff=1, preFilterCap=63, uniquenessRatio=10,
        speckleWindowSize=100, speckleRange=2,
        mode=cv2.STEREO_SGBM_MODE_HH if left.size * count <= _MOST_COSTS else cv2.STEREO_SGBM_MODE_SGBM,
    )  # fmt: skip
    sixteenths = matcher.compute(*views)[:, count : count + left.shape[1]]
    return np.where(sixteenths < 0, np.nan, sixteenths / 16).astype(np.float32)
