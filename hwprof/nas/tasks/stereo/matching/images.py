"""The two ends of the path: from a camera's bytes to a tower's input, and from a matched map to one of the frame."""

import math

import cv2
import numpy as np

from hwprof.data.stereo.images import LEAST_DEVIATION
from hwprof.nas.tasks.stereo.refinement.compiling import compiled, in_bands
from hwprof.zoo.stereo.genotype import Preparation
from hwprof.zoo.stereo.network import SQRT_OFFSET

_WHITE = 255


def moments(view: np.ndarray) -> tuple[float, float]:
    """Returns the mean and the deviation that standardise a view."""
    mean, deviation = cv2.meanStdDev(view.reshape(len(view), -1))
    return mean.item(), max(deviation.item(), LEAST_DEVIATION)


def shrunken(view: np.ndarray, preparation: Preparation, threads: int = 1) -> np.ndarray:
    """Returns the means of a view's blocks of pixels, as channels × height × width. They are still from 0 to 255."""
    means = np.empty((preparation.channels, *preparation.matched_frame((view.shape[0], view.shape[1]))), np.float32)
    lines = np.ascontiguousarray(view).reshape(len(view), -1)
    in_bands(threads, means.shape[1], _average_blocks, lines, preparation.rows, preparation.columns, means)
    return means


def toned(means: np.ndarray, preparation: Preparation, mean: float, deviation: float, darkest: float) -> np.ndarray:
    """Returns what the tower gets for some of a view's `shrunken` pixels, the least of all of which is `darkest`."""
    black = darkest - SQRT_OFFSET * deviation if preparation.sqrt else mean
    values = means - np.float32(black)
    values *= np.float32(1 / deviation)
    return np.sqrt(values, out=values) if preparation.sqrt else values


def tower_input(view: np.ndarray, means: np.ndarray, preparation: Preparation, margin: int) -> np.ndarray:
    """Returns what a deployed network's own nodes make of a view, from its `shrunken` pixels, with a batch axis."""
    values = toned(means, preparation, *moments(view), darkest=float(means.min()))
    margins = (0, 0), (0, 0), (margin, margin), (margin, margin)
    return np.pad(values[None], margins, "edge") if preparation.repeats_edges else np.pad(values[None], margins)


def edge_guide(means: np.ndarray) -> np.ndarray:
    """Returns the bytes whose differences show the edges of a `shrunken` view. The root brings out those in shadows."""
    return cv2.convertScaleAbs(cv2.sqrt(means[len(means) // 2]), alpha=math.sqrt(_WHITE))


def enlarged(disparity: np.ndarray, preparation: Preparation, frame: tuple[int, int], smooth: bool) -> np.ndarray:
    """Returns a matched map in the frame's size and pixels. Unless `smooth`, a block's pixels all get its value."""
    if not preparation.shrinks:
        return disparity
    height, width = disparity.shape
    size = width * preparation.columns, height * preparation.rows
    interpolation = cv2.INTER_LINEAR if smooth else cv2.INTER_NEAREST_EXACT
    return cv2.resize(disparity * preparation.columns, size, interpolation=interpolation)[: frame[0], : frame[1]]


@compiled
def _average_blocks(start: int, stop: int, lines: np.ndarray, rows: int, columns: int, means: np.ndarray) -> None:
    """`lines` has a row of RGB bytes for each of the view's. If `means` has one channel, it gets all three."""
    channels, _, width = means.shape
    frame_width = lines.shape[1] // 3
    sums = np.zeros(3 * width * columns, np.int32)
    for y in range(start, stop):
        block_rows = lines[y * rows : (y + 1) * rows]
        sums[:] = 0
        for line in block_rows:
            for index in range(len(line)):
                sums[index] += line[index]
        for x in range(width):
            red = green = blue = 0
            for column in range(x * columns, (x + 1) * columns):
                # Numba tests a signed index for being negative.
                red += sums[np.uint64(3 * column)]
                green += sums[np.uint64(3 * column + 1)]
                blue += sums[np.uint64(3 * column + 2)]
            share = np.float32(1) / np.float32(len(block_rows) * min(columns, frame_width - x * columns))
            if channels == 1:
                means[0, y, x] = np.float32(red + green + blue) * share * np.float32(1 / 3)
            else:
                means[0, y, x] = np.float32(red) * share
                means[1, y, x] = np.float32(green) * share
                means[2, y, x] = np.float32(blue) * share
