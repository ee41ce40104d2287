"""Sets a stereo network beside OpenCV's SGBM, frame by frame, when both have the same time."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hwprof.budget import Progress, no_progress
from hwprof.data.stereo.metrics import Tally
from hwprof.data.stereo.pairs import StereoPair
from hwprof.nas.tasks.stereo.dataset import DEFAULT_DISPARITIES, RangeCheck, leakage_warnings
from hwprof.nas.tasks.stereo.evaluate import FrameScore, SgbmScore, StereoEvaluation
from hwprof.nas.tasks.stereo.matching.matcher import Matcher
from hwprof.nas.tasks.stereo.opencv.rival import Rival
from hwprof.plots.disparity import plot_error_against_time


class Comparison:
    """Times a network, tunes OpenCV for that time, and then counts the errors of both on the frames that it is given.

    Args:
        matcher: The network with its refinement.
        tuning: The frames that choose OpenCV's setting.
        timed_on: The frame that both are timed on.
        progress: Follows the tuning.
    """

    def __init__(
        self, matcher: Matcher, tuning: Sequence[StereoPair], timed_on: StereoPair, progress: Progress = no_progress
    ) -> None:
        self._matcher = matcher
        self._disparities = matcher.disparities or DEFAULT_DISPARITIES
        self._tuned_on = [pair.name for pair in tuning]
        progress(0, "timing the network")
        matcher(timed_on)
        self._timed = matcher.timed(timed_on)
        rival = Rival(tuning, timed_on, self._disparities, matcher.runtime.threads)
        self._best = rival.tune(self._timed.ms, progress)
        self._front = [(point, Tally()) for point in rival.front]
        self._tallies = {"raw": Tally(), "refined": Tally(), "sgbm": Tally()}
        self._range_check = RangeCheck(self._disparities)
        self._frames: list[FrameScore] = []
        self._seen_in_training: list[str] = []

    def add(self, pair: StereoPair) -> np.ndarray:
        """Scores a frame that has ground truth, and returns the network's refined map."""
        match = self._matcher(pair, with_raw=True)
        assert match.raw is not None
        self._frames.append(
            FrameScore(
                name=pair.name,
                d1_raw=self._tallies["raw"].add(match.raw, pair),
                d1_refined=self._tallies["refined"].add(match.refined, pair),
                d1_sgbm=self._tallies["sgbm"].add(self.opencv_map(pair), pair),
            )
        )
        for point, tally in self._front:
            tally.add(point.setting.match(pair, self._disparities), pair)
        self._range_check.add([pair])
        if pair.checksum in self._matcher.trained_on:
            self._seen_in_training.append(pair.name)
        return match.refined

    def opencv_map(self, pair: StereoPair) -> np.ndarray:
        """Returns a pair's map at OpenCV's tuned setting."""
        return self._best.setting.match(pair, self._disparities)

    def result(self, plot: str | None = None) -> StereoEvaluation:
        """Returns the figures for the frames so far. `plot` is where the caller will draw them."""
        matcher = self._matcher
        tallies = self._tallies
        return StereoEvaluation(
            d1_raw=tallies["raw"].d1,
            d1_refined=tallies["refined"].d1,
            d1_sgbm=tallies["sgbm"].d1,
            errors={
                region: {method: tally.regions[region] for method, tally in tallies.items()}
                for region in tallies["raw"].regions
            },
            frames=self._frames,
            refine=str(matcher.refinement),
            needs_scores=matcher.refinement.score_steps,
            disparities=self._disparities,
            runtime=matcher.ran_with,
            threads=matcher.runtime.threads,
            total_ms=self._timed.ms,
            network_ms=self._timed.result.network_ms,
            refinement_ms=self._timed.result.steps_ms,
            sgbm_ms=self._best.ms,
            sgbm_setting=str(self._best.setting),
            sgbm_tuned_on=self._tuned_on,
            sgbm_front=[SgbmScore(str(point.setting), point.ms, tally.d1) for point, tally in self._front],
            plot=plot,
            warnings=[*matcher.warnings, *self._range_check.warnings, *leakage_warnings(self._seen_in_training)],
        )


def draw_comparison(result: StereoEvaluation, path: Path) -> None:
    """Saves the plot of an evaluation's errors against their times."""
    plot_error_against_time(
        networks=[(result.total_ms, result.d1_refined)],
        opencv=[(score.total_ms, score.d1) for score in result.sgbm_front],
        threads=result.threads,
        path=path,
    )
