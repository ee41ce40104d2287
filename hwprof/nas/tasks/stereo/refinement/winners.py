"""Reads disparities from a volume of costs or of their sums, and checks them against the right view's."""

import numpy as np

from hwprof.nas.tasks.stereo.refinement.compiling import compiled, in_bands, inlined, maximum, minimum
from hwprof.nas.tasks.stereo.refinement.lanes import LANES, converted, least, load, repeated, store, where_less

# The two views agree on a pixel if their disparities differ by at most this.
_LEFT_RIGHT_TOLERANCE = 1
_HIGHEST = np.iinfo(np.int16).max
# A rejected pixel's new cost rises by this for each disparity away from its filled value.
_REFILL_COST_SLOPE = 8
_HIGHEST_REFILL_COST = 24


def find_winners(volume: np.ndarray, disparities: int, threads: int) -> np.ndarray:
    """Returns each pixel's cheapest disparity, in int16. Of equal ones it is the smallest."""
    winners = np.empty(volume.shape[:2], np.int16)
    in_bands(threads, len(volume), _find_left, volume, _floors(disparities, volume), winners)
    return winners


def with_subpixels(volume: np.ndarray, winners: np.ndarray, disparities: int, threads: int) -> np.ndarray:
    """Returns the lowest point of a parabola through each winner and its neighbours. The range's ends stay whole."""
    disparity = np.empty(winners.shape, np.float32)
    in_bands(threads, len(volume), _fit_parabolas, volume, winners, disparities, disparity)
    return disparity


def reject_inconsistent(
    volume: np.ndarray, winners: np.ndarray, disparities: int, disparity: np.ndarray, threads: int
) -> None:
    """Sets `disparity` to NaN where a pixel's match in the right view does not lead back to it.

    The right view's winners come from the same volume: its pixel x at disparity d is the left one's x + d.
    """
    in_bands(threads, len(volume), _check_rows, volume, _floors(disparities, volume), winners, disparity)


def favour_filled(costs: np.ndarray, checked: np.ndarray, filled: np.ndarray, threads: int) -> None:
    """Gives the pixels that are NaN in `checked` new costs, which only lean towards their value in `filled`."""
    in_bands(threads, len(costs), _favour_rows, costs, checked, filled)


def _floors(disparities: int, volume: np.ndarray) -> np.ndarray:
    """Returns the least that each lane counts as, so that those past the range never win."""
    return np.where(np.arange(volume.shape[2]) < disparities, 0, _HIGHEST).astype(np.int16)


@inlined
def _costs_at(volume: np.ndarray, pixel: int, d: int, floors: np.ndarray) -> object:
    return maximum(converted(load(volume, pixel * len(floors) + d), np.int16), load(floors, d))


@compiled
def _find_left(start: int, stop: int, volume: np.ndarray, floors: np.ndarray, winners: np.ndarray) -> None:
    _, width, depth = volume.shape
    numbers = np.arange(depth).astype(np.int16)
    highest = repeated(np.int16(_HIGHEST))
    for y in range(start, stop):
        for x in range(width):
            lowest = winner = highest
            for d in range(0, depth, LANES):
                costs = _costs_at(volume, y * width + x, d, floors)
                winner = where_less(costs, lowest, load(numbers, d), winner)
                lowest = minimum(costs, lowest)
            winners[y, x] = least(where_less(repeated(least(lowest)), lowest, highest, winner))


@compiled
def _fit_parabolas(
    start: int, stop: int, volume: np.ndarray, winners: np.ndarray, disparities: int, disparity: np.ndarray
) -> None:
    for y in range(start, stop):
        for x in range(volume.shape[1]):
            d = winners[y, x]
            disparity[y, x] = d
            if 0 < d < disparities - 1:
                below = np.float32(volume[y, x, d - 1])
                above = np.float32(volume[y, x, d + 1])
                curvature = below + above - np.float32(2) * np.float32(volume[y, x, d])
                disparity[y, x] += (below - above) / max(curvature + curvature, np.float32(1))


@compiled
def _check_rows(
    start: int, stop: int, volume: np.ndarray, floors: np.ndarray, winners: np.ndarray, disparity: np.ndarray
) -> None:
    _, width, depth = volume.shape
    numbers = np.arange(depth).astype(np.int16)
    # Column x of the right view is at `width - 1 - x`, so that a left pixel's disparities run along these.
    right_lowest = np.empty(width + depth, np.int16)
    right_winners = np.zeros(width + depth, np.int16)
    for y in range(start, stop):
        right_lowest[:] = _HIGHEST
        for x in range(width):
            for d in range(0, depth, LANES):
                position = width - 1 - x + d
                costs = _costs_at(volume, y * width + x, d, floors)
                lowest = load(right_lowest, position)
                winner = where_less(costs, lowest, load(numbers, d), load(right_winners, position))
                store(right_winners, position, winner)
                store(right_lowest, position, minimum(costs, lowest))
        for x in range(width):
            match = x - winners[y, x]
            if match < 0 or abs(right_winners[width - 1 - match] - winners[y, x]) > _LEFT_RIGHT_TOLERANCE:
                disparity[y, x] = np.nan


@compiled
def _favour_rows(start: int, stop: int, costs: np.ndarray, checked: np.ndarray, filled: np.ndarray) -> None:
    _, width, depth = costs.shape
    slope = np.float32(_REFILL_COST_SLOPE)
    ramp = slope * np.arange(depth).astype(np.float32)
    for y in range(start, stop):
        for x in range(width):
            if np.isnan(checked[y, x]):
                centre = repeated(slope * filled[y, x])
                for d in range(0, depth, LANES):
                    cost = maximum(load(ramp, d) - centre, centre - load(ramp, d))
                    cost = minimum(cost, repeated(np.float32(_HIGHEST_REFILL_COST)))
                    store(costs, (y * width + x) * depth + d, converted(cost, np.uint8))
