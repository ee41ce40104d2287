"""Hirschmüller's semi-global aggregation, along rows and columns from both ends.

A path's cost at a pixel is the pixel's own, plus the cheapest way there from the pixel before: keeping the disparity,
a step of one, or a jump. The penalties are in the units of the costs. They were tuned on KITTI's training frames and
Middlebury's Motorcycle.
"""

import numpy as np

from hwprof.nas.tasks.stereo.refinement.compiling import compiled, in_bands, inlined, minimum
from hwprof.nas.tasks.stereo.refinement.lanes import LANES, converted, least, load, repeated, store

ROW_STEP = 448
# Down a column, the ground comes nearer. So a step to a greater disparity below costs less than one to a smaller.
NEARER_BELOW_STEP = 170
FARTHER_BELOW_STEP = 860
ROW_JUMP = 2300
COLUMN_JUMP = 4100
# An edge of this many grey levels halves the penalty for a jump.
HALVING_EDGE = 11
# Higher than any path's cost, and with room to add a penalty in 16 bits.
_BARRIER = 2**14


def jump_penalties(on_flat_ground: int, lowest: int) -> np.ndarray:
    """Returns the penalty for a jump between two pixels, by the difference of their grey levels."""
    return np.maximum(on_flat_ground / (1 + np.arange(256) / HALVING_EDGE), lowest).astype(np.int16)


def semi_global(costs: np.ndarray, grey: np.ndarray, sums: np.ndarray, threads: int) -> None:
    """Fills `sums`, a volume of int16, with the costs of the four paths. `grey` is the left view in bytes."""
    height, width, _ = costs.shape
    row_jumps = jump_penalties(ROW_JUMP, ROW_STEP)
    column_jumps = jump_penalties(COLUMN_JUMP, NEARER_BELOW_STEP)
    in_bands(threads, height, _along_rows, costs, grey, ROW_STEP, row_jumps, sums)
    in_bands(threads, width, _along_columns, costs, grey, NEARER_BELOW_STEP, FARTHER_BELOW_STEP, column_jumps, sums)


@inlined
def _new_paths(count: int, depth: int) -> np.ndarray:
    """Returns the costs of `count` paths before their first pixel. Each has a vector of barriers on both sides."""
    paths = np.full((count + 1, LANES + depth), _BARRIER, np.int16)
    paths[:count, LANES:] = 0
    return paths


@inlined
def _edge(grey: np.ndarray, y: int, x: int, y_before: int, x_before: int) -> np.int64:
    return abs(np.int64(grey[y, x]) - np.int64(grey[y_before, x_before]))


@inlined
def _advance(
    paths: np.ndarray,
    before: int,
    after: int,
    lowest: np.int16,
    penalties: tuple[int, int, int],
    costs: np.ndarray,
    pixel: int,
    sums: np.ndarray,
) -> np.int16:
    """Takes a path on by one pixel, adds its costs there to `sums`, and returns the lowest of them.

    `before` and `after` are rows of `paths`, and `lowest` is the least of the first. The penalties are those for a
    step up, a step down and a jump.
    """
    depth = costs.shape[2]
    source = before * (LANES + depth) + LANES
    target = after * (LANES + depth) + LANES
    step_up, step_down, jump = penalties
    new_lowest = repeated(np.int16(_BARRIER))
    for d in range(0, depth, LANES):
        from_below = load(paths, source + d - 1) + repeated(np.int16(step_up))
        from_above = load(paths, source + d + 1) + repeated(np.int16(step_down))
        cheapest = minimum(minimum(from_below, from_above), load(paths, source + d)) - repeated(lowest)
        cost = minimum(cheapest, repeated(np.int16(jump))) + converted(load(costs, pixel * depth + d), np.int16)
        store(paths, target + d, cost)
        store(sums, pixel * depth + d, load(sums, pixel * depth + d) + cost)
        new_lowest = minimum(cost, new_lowest)
    return least(new_lowest)


@compiled
def _along_rows(
    start: int, stop: int, costs: np.ndarray, grey: np.ndarray, step: int, jumps: np.ndarray, sums: np.ndarray
) -> None:
    """Sets the sums. Each pixel waits for the one before, so a row's two paths run together and hide that wait."""
    _, width, depth = costs.shape
    for y in range(start, stop):
        sums[y] = 0
        paths = _new_paths(4, depth)
        rightwards = leftwards = np.int16(0)
        for x in range(width):
            before = x % 2
            after = 1 - before
            penalties = step, step, jumps[_edge(grey, y, x, y, max(x - 1, 0))]
            rightwards = _advance(paths, before, after, rightwards, penalties, costs, y * width + x, sums)
            mirrored = width - 1 - x
            penalties = step, step, jumps[_edge(grey, y, mirrored, y, min(mirrored + 1, width - 1))]
            leftwards = _advance(paths, 2 + before, 2 + after, leftwards, penalties, costs, y * width + mirrored, sums)


@compiled
def _along_columns(
    start: int,
    stop: int,
    costs: np.ndarray,
    grey: np.ndarray,
    nearer_below: int,
    farther_below: int,
    jumps: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Adds to the sums the paths from the top, and then those from the bottom."""
    height, width, depth = costs.shape
    for first_row, direction, step_up, step_down in (
        (0, 1, nearer_below, farther_below),
        (height - 1, -1, farther_below, nearer_below),
    ):
        paths = _new_paths(2 * (stop - start), depth)
        lowest = np.zeros(stop - start, np.int16)
        for count in range(height):
            y = first_row + direction * count
            y_before = y - direction if count else y
            for x in range(start, stop):
                column = x - start
                before = 2 * column + count % 2
                after = 2 * column + 1 - count % 2
                penalties = step_up, step_down, jumps[_edge(grey, y, x, y_before, x)]
                lowest[column] = _advance(paths, before, after, lowest[column], penalties, costs, y * width + x, sums)
