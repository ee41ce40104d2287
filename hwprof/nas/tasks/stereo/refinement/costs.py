"""Makes the cost volume, from the towers' features or from a network's scores.

The volume is height × width × disparities in bytes, with its last axis rounded up to whole vectors. A pixel's best
disparity costs 0. Another costs the more, the less likely training has made it, but never more than `HIGHEST_COST`:
a reflection matches wrongly and surely, and must not outvote its neighbours.
"""

import cv2
import numpy as np

from hwprof.nas.tasks.stereo.refinement.compiling import compiled, in_bands, inlined, maximum, minimum
from hwprof.nas.tasks.stereo.refinement.lanes import LANES, converted, greatest, load, repeated, store
from hwprof.zoo.stereo.network import LOGIT_SCALE

HIGHEST_COST = 192
# A disparity gets the highest cost if the logarithm of its odds against the best one is this.
_HOPELESS_LOG_ODDS = 9.0
# Costs are rounded up, so that only the best disparity has none.
_ROUNDING = 0.9999
_NO_SCORE = -1e30
# The correlation works on this many neighbouring pixels at once, which then share each read of the right view.
_PIXELS_AT_ONCE = 4
_AGGREGATION_WINDOW = (5, 5)
# The most channels that OpenCV 5 takes.
_MOST_CHANNELS = 128


def empty_costs(frame: tuple[int, int], disparities: int) -> np.ndarray:
    """Returns the memory for a cost volume."""
    return np.empty((*frame, -(-disparities // LANES) * LANES), np.uint8)


def correlate(left: np.ndarray, right: np.ndarray, disparities: int, costs: np.ndarray, threads: int) -> None:
    """Fills `costs` from two views' features, each channels × height × width. The scores are those of `Correlation`."""
    in_bands(threads, len(costs), _correlate_rows, left, right, _score_offsets(disparities, costs), costs)


def take_scores(scores: np.ndarray, costs: np.ndarray, threads: int) -> None:
    """Fills `costs` from scores of height × width × disparities."""
    in_bands(threads, len(costs), _take_rows, scores, _score_offsets(scores.shape[2], costs), costs)


def aggregate(costs: np.ndarray) -> None:
    """Replaces the costs by the paper's aggregation, a mean over 5×5 pixels."""
    for part in np.split(costs, range(_MOST_CHANNELS, costs.shape[2], _MOST_CHANNELS), axis=2):
        part[:] = cv2.blur(part, _AGGREGATION_WINDOW, borderType=cv2.BORDER_REPLICATE)


def _score_offsets(disparities: int, costs: np.ndarray) -> np.ndarray:
    """Returns what is added to each of a pixel's scores, so that the lanes past the range are never the best."""
    return np.where(np.arange(costs.shape[2]) < disparities, 0, _NO_SCORE).astype(np.float32)


@inlined
def _write_costs(scores: np.ndarray, first: int, offsets: np.ndarray, costs: np.ndarray, position: int) -> None:
    """Turns the scores of one pixel, which begin at `first`, into the costs that begin at `position`."""
    best = repeated(np.float32(_NO_SCORE))
    for d in range(0, len(offsets), LANES):
        best = maximum(load(scores, first + d) + load(offsets, d), best)
    best = repeated(greatest(best))
    one = repeated(np.float32(1))
    for d in range(0, len(offsets), LANES):
        shortfall = best - load(scores, first + d) - load(offsets, d)
        # The fourth power of this is a cheap stand-in for an exponential.
        hope = one - minimum(shortfall * repeated(np.float32(LOGIT_SCALE / _HOPELESS_LOG_ODDS)), one)
        hope = hope * hope
        cost = (one - hope * hope) * repeated(np.float32(HIGHEST_COST)) + repeated(np.float32(_ROUNDING))
        store(costs, position + d, converted(cost, np.uint8))


@compiled
def _take_rows(start: int, stop: int, scores: np.ndarray, offsets: np.ndarray, costs: np.ndarray) -> None:
    _, width, disparities = scores.shape
    pixel = np.zeros(len(offsets), np.float32)
    for y in range(start, stop):
        for x in range(width):
            for d in range(disparities):
                pixel[d] = scores[y, x, d]
            _write_costs(pixel, 0, offsets, costs, (y * width + x) * len(offsets))


@compiled
def _correlate_rows(
    start: int, stop: int, left: np.ndarray, right: np.ndarray, offsets: np.ndarray, costs: np.ndarray
) -> None:
    channels, _, width = left.shape
    depth = len(offsets)
    # The four pixels' scores begin at neighbouring places, so together they reach into one more vector.
    span = depth + LANES
    last = width + _PIXELS_AT_ONCE - 1
    left_row = np.zeros((channels, last + 1), np.float32)
    # Column x of the right view is at `last - x`, so that the disparity grows along it.
    right_row = np.zeros((channels, last + span + 1), np.float32)
    scores = np.empty(_PIXELS_AT_ONCE * span, np.float32)
    for y in range(start, stop):
        for channel in range(channels):
            left_line = left_row[channel]
            right_line = right_row[channel]
            for x in range(width):
                left_line[x] = left[channel, y, x]
                right_line[np.uint64(last - x)] = right[channel, y, x]
            right_line[last:] = right[channel, y, 0]
        for x in range(0, width, _PIXELS_AT_ONCE):
            for d in range(0, span, LANES):
                _sum_four_pixels(left_row, x, right_row, last - x - (_PIXELS_AT_ONCE - 1) + d, scores, d)
            for pixel in range(min(_PIXELS_AT_ONCE, width - x)):
                first = pixel * span + _PIXELS_AT_ONCE - 1 - pixel
                _write_costs(scores, first, offsets, costs, (y * width + x + pixel) * depth)


@inlined
def _sum_four_pixels(
    left_row: np.ndarray, x: int, right_row: np.ndarray, position: int, scores: np.ndarray, d: int
) -> None:
    """Writes the inner products of four left pixels with one vector of right ones into the quarters of `scores`."""
    first = second = third = fourth = repeated(np.float32(0))
    for channel in range(len(left_row)):
        others = load(right_row, channel * right_row.shape[1] + position)
        # Numba tests a signed index for being negative.
        first = first + others * repeated(left_row[channel, np.uint64(x)])
        second = second + others * repeated(left_row[channel, np.uint64(x + 1)])
        third = third + others * repeated(left_row[channel, np.uint64(x + 2)])
        fourth = fourth + others * repeated(left_row[channel, np.uint64(x + 3)])
    span = len(scores) // _PIXELS_AT_ONCE
    store(scores, d, first)
    store(scores, span + d, second)
    store(scores, 2 * span + d, third)
    store(scores, 3 * span + d, fourth)
