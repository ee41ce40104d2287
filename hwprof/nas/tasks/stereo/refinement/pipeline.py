"""Runs a refinement's steps, and times each."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from hwprof.nas.tasks.stereo.refinement import costs, filters, winners
from hwprof.nas.tasks.stereo.refinement.paths import semi_global
from hwprof.zoo.stereo.genotype import Preparation
from hwprof.zoo.stereo.refinement import Refinement

_ON_MAP = {
    "median": filters.median,
    "bilateral": filters.bilateral,
    "binomial": filters.binomial,
    "sharpen": filters.sharpen,
    "diffusion": filters.diffusion,
}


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


class CostVolume:
    """The costs of every disparity of a frame at its matched size, and the steps that work on them.

    One volume serves frame after frame, since touching fresh memory would take as long as the steps do.
    """

    def __init__(self, frame: tuple[int, int], disparities: int, preparation: Preparation, threads: int) -> None:
        self._disparities = disparities
        self._preparation = preparation
        self._threads = threads
        self._costs = costs.empty_costs(frame, disparities)
        self._sums = np.empty(self._costs.shape, np.int16)

    def correlate(self, left: np.ndarray, right: np.ndarray) -> None:
        """Takes its costs from the towers' features, each channels × height × width."""
        costs.correlate(left, right, self._disparities, self._costs, self._threads)

    def take_scores(self, scores: np.ndarray) -> None:
        """Takes its costs from scores of height × width × disparities."""
        costs.take_scores(scores, self._costs, self._threads)

    def raw_map(self) -> np.ndarray:
        """Returns each pixel's best disparity. Refining changes the costs, so this must come first."""
        return winners.find_winners(self._costs, self._disparities, self._threads).astype(np.float32)

    def refined_map(self, refinement: Refinement, grey: np.ndarray, watch: Stopwatch) -> np.ndarray:
        """Runs a refinement's steps on the scores, of which it must have one. `grey` is the left view in bytes.

        Finding the winners counts towards the time of the first step.
        """
        steps = refinement.score_steps
        volume = self._costs
        if "ca" in steps:
            with watch.timing("ca"):
                costs.aggregate(volume)
        if "sgm" in steps:
            with watch.timing("sgm"):
                volume = self._semi_global(grey)
        with watch.timing(steps[0]):
            best = winners.find_winners(volume, self._disparities, self._threads)
        with watch.timing("subpixel" if "subpixel" in steps else steps[0]):
            disparity = self._as_map(volume, best, steps)
        if "lrcsgm" not in steps:
            return disparity

        with watch.timing("lrcsgm"):
            winners.reject_inconsistent(volume, best, self._disparities, disparity, self._threads)
            checked = filters.without_speckles(disparity, self._preparation)
            disparity = filters.fill_gaps(checked)
        if "refill" in steps:
            with watch.timing("refill"):
                winners.favour_filled(self._costs, checked, disparity, self._threads)
                volume = self._semi_global(grey)
                disparity = self._as_map(volume, winners.find_winners(volume, self._disparities, self._threads), steps)
        with watch.timing("lrcsgm"):
            return filters.two_small_medians(disparity)

    def _semi_global(self, grey: np.ndarray) -> np.ndarray:
        semi_global(self._costs, grey, self._sums, self._threads)
        return self._sums

    def _as_map(self, volume: np.ndarray, best: np.ndarray, steps: list[str]) -> np.ndarray:
        if "subpixel" in steps:
            return winners.with_subpixels(volume, best, self._disparities, self._threads)
        return best.astype(np.float32)


def refine_map(refinement: Refinement, disparity: np.ndarray, watch: Stopwatch) -> np.ndarray:
    """Runs the steps that need only the map, and returns the refined map."""
    for step in refinement.steps:
        if step in _ON_MAP:
            with watch.timing(step):
                disparity = _ON_MAP[step](disparity)
    return disparity
