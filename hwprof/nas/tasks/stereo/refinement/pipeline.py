"""Runs a refinement's steps, and times each."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from hwprof.nas.tasks.stereo.refinement import costs as volume
from hwprof.nas.tasks.stereo.refinement import filters
from hwprof.nas.tasks.stereo.refinement.steps import Refinement

_ON_COSTS = {"ca": volume.aggregate, "sgm": volume.semi_global}
_ON_MAP = {
    "lrcsgm": filters.mend,
    "median": filters.median,
    "bilateral": filters.bilateral,
    "binomial": filters.binomial,
    "sharpen": filters.sharpen,
    "diffusion": filters.diffusion,
}


class Stopwatch:
    def __init__(self) -> None:
        self.milliseconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.milliseconds[name] += 1000 * (time.perf_counter() - start)


def refine_scores(refinement: Refinement, scores: np.ndarray, left: np.ndarray, watch: Stopwatch) -> np.ndarray:
    """A map for `refine_map`, with NaN where the two views disagree. The first step pays for what all of them need."""
    steps = refinement.needing_scores
    with watch.timing(steps[0]):
        costs, grey = volume.costs_of(scores), left[..., 1]
    for step in steps:
        if step in _ON_COSTS:
            with watch.timing(step):
                costs = _ON_COSTS[step](costs, grey)
    with watch.timing(steps[0]):
        winners = costs.argmin(axis=2)
        disparity = winners.astype(np.float32)
    if "subpixel" in steps:
        with watch.timing("subpixel"):
            disparity += volume.subpixel_offsets(costs, winners)
    if "lrcsgm" in steps:
        with watch.timing("lrcsgm"):
            disparity[~filters.consistent(winners, volume.right_winners(costs))] = np.nan
    return disparity


def refine_map(refinement: Refinement, disparity: np.ndarray, watch: Stopwatch) -> np.ndarray:
    for step in refinement.steps:
        if step in _ON_MAP:
            with watch.timing(step):
                disparity = _ON_MAP[step](disparity)
    return disparity
