"""Steps on the cost volume: height × width × disparities, in 16-bit whole numbers, which NumPy handles fastest."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import as_strided

from hwprof.zoo.stereo.network import LOGIT_SCALE

# Costs are logarithms of the odds that training calibrated, so one set of penalties suits all networks.
_UNITS_A_NAT = 64
_DEAREST = 12 * _UNITS_A_NAT
# Semi-global penalties for a step of one pixel and for a jump, and the grey-level edge that halves the second.
_STEP, _JUMP, _EDGE = 4 * _UNITS_A_NAT, 48 * _UNITS_A_NAT, 24
_WALL = np.int16(2**14)
_WINDOW = 5


def costs_of(scores: np.ndarray) -> np.ndarray:
    """How much less likely each disparity is than the pixel's best. Row by row, to stay in the cache."""
    costs = np.empty(scores.shape, np.int16)
    for row, target in zip(scores, costs, strict=True):
        gaps = row.max(axis=1, keepdims=True) - row
        gaps *= LOGIT_SCALE * _UNITS_A_NAT
        target[:] = np.fmin(gaps, _DEAREST, out=gaps)
    return costs


def aggregate(costs: np.ndarray, grey: np.ndarray) -> np.ndarray:
    """The paper's cost aggregation: a mean over 5×5 pixels."""
    parts = np.split(costs, range(128, costs.shape[2], 128), axis=2)  # The most channels that OpenCV 5 takes.
    return np.dstack([cv2.blur(part, (_WINDOW, _WINDOW), borderType=cv2.BORDER_REPLICATE) for part in parts])


def semi_global(costs: np.ndarray, grey: np.ndarray) -> np.ndarray:
    """Hirschmüller's aggregation, along rows and columns from both ends."""
    total, grey = np.zeros_like(costs), grey.astype(np.float32)
    for axis in (0, 1):
        for way in (slice(None), slice(None, None, -1)):
            _add_path(*(array.swapaxes(0, axis)[way] for array in (costs, grey, total)))
    return total


def _add_path(costs: np.ndarray, grey: np.ndarray, total: np.ndarray) -> None:
    """Along the first axis. Each pixel's path costs have a wall at both ends, so all shift as one flat array."""
    edges = np.abs(np.diff(grey, axis=0, prepend=grey[:1]))
    jumps = np.maximum(_JUMP / (1 + edges / _EDGE), _STEP).astype(np.int16)[..., None]
    path = np.zeros((costs.shape[1], costs.shape[2] + 2), np.int16)
    flat, inner, neighbours = path.ravel(), path[:, 1:-1], np.empty(path.size - 2, np.int16)
    starts = np.arange(0, path.size, path.shape[1])
    for cost, jump, target in zip(costs, jumps, total, strict=True):
        path[:, 0] = path[:, -1] = _WALL
        path -= np.minimum.reduceat(flat, starts)[:, None]
        np.minimum(flat[:-2], flat[2:], out=neighbours)
        neighbours += _STEP
        np.minimum(flat[1:-1], neighbours, out=flat[1:-1])
        np.minimum(path, jump, out=path)
        inner += cost
        target += inner


def subpixel_offsets(costs: np.ndarray, winners: np.ndarray) -> np.ndarray:
    """The lowest point of a parabola through each winner and its two neighbours."""
    last = costs.shape[2] - 1
    below, at, above = (
        np.take_along_axis(costs, (winners + step).clip(0, last)[..., None], 2)[..., 0].astype(np.float32)
        for step in (-1, 0, 1)
    )
    offsets = (below - above) / np.maximum(2 * (below + above - 2 * at), 1)
    return np.where((winners > 0) & (winners < last), offsets.clip(-0.5, 0.5), 0)


def right_winners(costs: np.ndarray) -> np.ndarray:
    """The right view's disparities, from the same costs: its pixel x at disparity d is the left one's x + d."""
    _, width, count = costs.shape
    padded = np.full((width + count, count), np.iinfo(np.int16).max, np.int16)
    diagonals = as_strided(padded, (width, count), (padded.strides[0], sum(padded.strides)))
    winners = np.empty(costs.shape[:2], int)
    for row, target in zip(costs, winners, strict=True):
        padded[:width] = row
        diagonals.argmin(axis=1, out=target)
    return winners
