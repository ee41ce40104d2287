"""The contest with OpenCV on the sample pair, with which `hwprof demo` ends."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from hwprof.nas.tasks.stereo.dataset import StereoDataset, load_dataset
from hwprof.nas.tasks.stereo.evaluate import StereoEvaluation
from hwprof.nas.tasks.stereo.matching.matcher import opencv_threads
from hwprof.nas.tasks.stereo.matching.opening import open_matcher
from hwprof.nas.tasks.stereo.matching.timing import median_warm_call
from hwprof.nas.tasks.stereo.opencv.comparison import Comparison, draw_comparison
from hwprof.nas.tasks.stereo.opencv.sgbm import USUAL
from hwprof.plots.disparity import plot_side_by_side
from hwprof.units import milliseconds

_TIMING_S = 0.5


@dataclass(frozen=True)
class SampleContest:
    """A network's figures beside OpenCV's on the rows that it never trained on, and a picture of both maps."""

    evaluation: StereoEvaluation
    picture: Path


def opencv_ms() -> float:
    """Returns the time of OpenCV's most thorough mode on the sample pair, on one thread.

    The pair is full of spokes and bars, which a network must match at full size. That does not fit the quickest mode's
    time.
    """
    data = _sample()
    with opencv_threads(1):
        return median_warm_call(partial(replace(USUAL, mode="HH").match, data.first, data.disparities), _TIMING_S).ms


def contest_on_sample(model: Path) -> SampleContest:
    """Tunes OpenCV on the rows that the network trained on, scores both on the rest, and draws beside the model."""
    data = _sample()
    with open_matcher(model) as matcher:
        comparison = Comparison(matcher, tuning=data.training, timed_on=data.first)
        for band in data.held_out:
            comparison.add(band)
        refined = matcher(data.first).refined
    plot = model.with_name("beside-opencv-times.png")
    result = comparison.result(str(plot))
    draw_comparison(result, plot)
    maps = {
        f"hwprof, {milliseconds(result.total_ms)} ms": refined,
        f"OpenCV, tuned, {milliseconds(result.sgbm_ms)} ms": comparison.opencv_map(data.first),
    }
    picture = model.with_name("beside-opencv.png")
    plot_side_by_side(data.first, maps, picture)
    return SampleContest(result, picture)


def _sample() -> StereoDataset:
    return load_dataset(None, frames=(), held_out=(), disparity_scale=None, disparities=None)
