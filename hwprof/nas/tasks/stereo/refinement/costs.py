"""The refinement steps that work on the cost volume.

The volume is height × width × disparities, in 16-bit integers, which NumPy handles fastest.
"""

import cv2
import numpy as np
from numpy.lib.stride_tricks import as_strided

from hwprof.zoo.stereo.network import LOGIT_SCALE

# Costs are logarithms of the odds that training calibrated, so one set of penalties suits all networks.
_UNITS_PER_NAT = 64
_HIGHEST_COST = 12 * _UNITS_PER_NAT
# The semi-global penalties for a change of one pixel between neighbours' disparities, and for any greater one.
_STEP_PENALTY = 4 * _UNITS_PER_NAT
_JUMP_PENALTY = 48 * _UNITS_PER_NAT
# An edge of this many grey levels halves the penalty for a jump.
_HALVING_EDGE = 24
# Higher than any path's cost, and with room to add a penalty in 16 bits.
_BARRIER = np.int16(2**14)
_AGGREGATION_WINDOW = (5, 5)
# The most channels that OpenCV 5 takes.
_MOST_CHANNELS = 128


def costs_of(scores: np.ndarray) -> np.ndarray:
    """Returns the cost volume of a network's scores: how much less likely each disparity is than the pixel's best."""
    costs = np.empty(scores.shape, np.int16)
    # Row by row, to stay in the cache.
    for score_row, cost_row in zip(scores, costs, strict=True):
        below_best = score_row.max(axis=1, keepdims=True) - score_row
        below_best *= LOGIT_SCALE * _UNITS_PER_NAT
        cost_row[:] = np.fmin(below_best, _HIGHEST_COST, out=below_best)
    return costs


def aggregate(costs: np.ndarray, grey: np.ndarray) -> np.ndarray:
    """Returns the paper's cost aggregation, a mean over 5×5 pixels. It takes `grey` only to be like `semi_global`."""
    parts = np.split(costs, range(_MOST_CHANNELS, costs.shape[2], _MOST_CHANNELS), axis=2)
    return np.dstack([cv2.blur(part, _AGGREGATION_WINDOW, borderType=cv2.BORDER_REPLICATE) for part in parts])


def semi_global(costs: np.ndarray, grey: np.ndarray) -> np.ndarray:
    """Returns Hirschmüller's aggregation: the sum of the path costs along columns and rows, from both ends.

    `grey` is the left view, at whose edges a jump in disparity costs less.
    """
    total = np.zeros_like(costs)
    grey = grey.astype(np.float32)
    for axis in (0, 1):
        for direction in (1, -1):
            _add_path_costs(
                costs=costs.swapaxes(0, axis)[::direction],
                grey=grey.swapaxes(0, axis)[::direction],
                total=total.swapaxes(0, axis)[::direction],
            )
    return total


def _add_path_costs(costs: np.ndarray, grey: np.ndarray, total: np.ndarray) -> None:
    """Adds the costs of the paths along the first axis to `total`, for a whole line of pixels at a time."""
    edges = np.abs(np.diff(grey, axis=0, prepend=grey[:1]))
    jump_penalties = np.maximum(_JUMP_PENALTY / (1 + edges / _HALVING_EDGE), _STEP_PENALTY).astype(np.int16)[..., None]
    # Each pixel's path costs have a barrier at both ends, so that all pixels can be shifted as one flat array.
    _, pixels, disparities = costs.shape
    path = np.zeros((pixels, disparities + 2), np.int16)
    flat = path.ravel()
    without_barriers = path[:, 1:-1]
    pixel_starts = np.arange(0, path.size, path.shape[1])
    after_step = np.empty(path.size - 2, np.int16)
    for line_costs, jump_penalty, line_total in zip(costs, jump_penalties, total, strict=True):
        path[:, 0] = path[:, -1] = _BARRIER
        # Each pixel's best path now costs 0, so a jump from it costs just the penalty.
        path -= np.minimum.reduceat(flat, pixel_starts)[:, None]
        # Take the cheapest of keeping the disparity, a step from a neighbouring one, and a jump.
        np.minimum(flat[:-2], flat[2:], out=after_step)
        after_step += _STEP_PENALTY
        np.minimum(flat[1:-1], after_step, out=flat[1:-1])
        np.minimum(path, jump_penalty, out=path)
        without_barriers += line_costs
        line_total += without_barriers


def subpixel_offsets(costs: np.ndarray, winners: np.ndarray) -> np.ndarray:
    """Returns the offset from each winning disparity to the lowest point of a parabola through it and its neighbours.

    It is 0 at both ends of the range.
    """
    last = costs.shape[2] - 1

    def costs_at(disparities: np.ndarray) -> np.ndarray:
        return np.take_along_axis(costs, disparities.clip(0, last)[..., None], 2)[..., 0].astype(np.float32)

    below = costs_at(winners - 1)
    lowest = costs_at(winners)
    above = costs_at(winners + 1)
    offsets = (below - above) / np.maximum(2 * (below + above - 2 * lowest), 1)
    return np.where((winners > 0) & (winners < last), offsets.clip(-0.5, 0.5), 0)


def right_winners(costs: np.ndarray) -> np.ndarray:
    """Returns the right view's disparities, from the same costs: its pixel x at disparity d is the left one's x + d."""
    height, width, disparities = costs.shape
    # Past the left view's last column, no disparity can win.
    padded = np.full((width + disparities, disparities), np.iinfo(np.int16).max, np.int16)
    # A view in which [x, d] is padded[x + d, d].
    diagonals = as_strided(padded, (width, disparities), (padded.strides[0], sum(padded.strides)))
    winners = np.empty((height, width), int)
    for cost_row, winner_row in zip(costs, winners, strict=True):
        padded[:width] = cost_row
        diagonals.argmin(axis=1, out=winner_row)
    return winners
