"""Runs a refinement's steps, and times each."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from hwprof.nas.tasks.stereo.refinement import filters
from hwprof.nas.tasks.stereo.refinement.costs import aggregate, costs_of, right_winners, semi_global, subpixel_offsets
from hwprof.nas.tasks.stereo.refinement.steps import Refinement

_ON_COSTS = {"ca": aggregate, "sgm": semi_global}
_ON_MAP = {
    "lrcsgm": filters.despeckle_and_fill,
    "median": filters.median,
    "bilateral": filters.bilateral,
    "binomial": filters.binomial,
    "sharpen": filters.sharpen,
    "diffusion": filters.diffusion,
}
# This channel of the left view serves as its grey levels.
_GREEN = 1


class Stopwatch:
    """Adds up the time that is spent under each name, in `milliseconds`."""

    def __init__(self) -> None:
        self.milliseconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        """Adds the time of a `with` block to that of `name`."""
        start = time.perf_counter()
        yield
        self.milliseconds[name] += 1000 * (time.perf_counter() - start)


def refine_scores(refinement: Refinement, scores: np.ndarray, left: np.ndarray, watch: Stopwatch) -> np.ndarray:
    """Runs the steps on the scores, and returns a map for `refine_map`, with NaN where the two views disagree.

    `left` is the left view. The time of the work that all of these steps need is counted as the first step's.
    """
    steps = refinement.score_steps
    with watch.timing(steps[0]):
        costs = costs_of(scores)
    grey = left[..., _GREEN]
    for step in steps:
        if step in _ON_COSTS:
            with watch.timing(step):
                costs = _ON_COSTS[step](costs, grey)
    with watch.timing(steps[0]):
        winners = costs.argmin(axis=2)
        disparity = winners.astype(np.float32)
    if "subpixel" in steps:
        with watch.timing("subpixel"):
            disparity += subpixel_offsets(costs, winners)
    if "lrcsgm" in steps:
        with watch.timing("lrcsgm"):
            disparity[~filters.left_right_consistent(winners, right_winners(costs))] = np.nan
    return disparity


def refine_map(refinement: Refinement, disparity: np.ndarray, watch: Stopwatch) -> np.ndarray:
    """Runs the steps on the map, which begin with the second half of `lrcsgm`, and returns the refined map."""
    for step in refinement.steps:
        if step in _ON_MAP:
            with watch.timing(step):
                disparity = _ON_MAP[step](disparity)
    return disparity
