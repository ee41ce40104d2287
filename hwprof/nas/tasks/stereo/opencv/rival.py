"""Finds the setting at which OpenCV does best in a given time a frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from hwprof.budget import Progress, no_progress
from hwprof.data.stereo.metrics import Tally
from hwprof.data.stereo.pairs import StereoPair
from hwprof.nas.tasks.stereo.matching.matcher import opencv_threads
from hwprof.nas.tasks.stereo.matching.timing import median_warm_call, timed
from hwprof.nas.tasks.stereo.opencv.sgbm import MODES, SgbmSetting

# The rows and columns that become one pixel, from the cheapest to the costliest.
_SHRINKS = ((6, 6), (4, 4), (3, 3), (3, 2), (2, 2), (3, 1), (2, 1), (1, 1))
# The values to try for each further option. They are tried one option at a time.
_OPTIONS: dict[str, tuple[int, ...]] = {
    "block": (1, 3, 5, 7),
    "step_penalty": (4, 8, 16, 32, 64, 128),
    "jump_penalty": (32, 64, 128, 256, 512),
    "filter_cap": (7, 15, 31, 63),
    "uniqueness": (0, 5, 10, 20),
    "speckle_pixels": (0, 100, 400, 1600),
    "medians": (0, 2),
}
# Once a mode takes this many times as long as the network, its larger sizes are left out.
_SLOWEST_RATIO = 1.5
_TIMING_S = 0.2
# The shares of the progress bar for the modes and sizes, and for tuning the options of one.
_FIRST_STAGE_SHARE = 0.4
_DESCENT_SHARE = 0.2


@dataclass(frozen=True)
class RivalPoint:
    """A setting with its time on one frame, and its D1 on the frames that it was tuned on."""

    setting: SgbmSetting
    ms: float
    d1: float


class Rival:
    """OpenCV's semi-global matcher, tuned over its mode, the size of the images, its penalties and its filters.

    Args:
        tuning: The frames that choose the settings.
        timed_on: The frame that they are timed on.
        disparities: The size of the range.
        threads: OpenCV's threads.
    """

    def __init__(self, tuning: Sequence[StereoPair], timed_on: StereoPair, disparities: int, threads: int) -> None:
        self._tuning = tuning
        self._timed_on = timed_on
        self._disparities = disparities
        self._threads = threads
        self._points: dict[SgbmSetting, RivalPoint] = {}

    def tune(self, limit_ms: float, progress: Progress = no_progress) -> RivalPoint:
        """Returns the most accurate setting that takes at most `limit_ms`, or the fastest if none does."""
        too_slow = set()
        grid = list(product(_SHRINKS, MODES))
        for index, ((rows, columns), mode) in enumerate(grid):
            progress(_FIRST_STAGE_SHARE * index / len(grid), "trying OpenCV's modes and sizes")
            setting = SgbmSetting(mode, rows, columns)
            if mode in too_slow or not setting.fits_in_memory(self._timed_on.frame, self._disparities):
                continue
            point = self._point(setting)
            if point.ms > _SLOWEST_RATIO * limit_ms:
                too_slow.add(mode)
            elif point.ms > limit_ms:
                self._point(replace(setting, speckle_pixels=0, medians=0))
        limit_ms = max(limit_ms, min(point.ms for point in self._points.values()))
        # The finest size that fits may need other options before it can win.
        ranking = self._best_within(limit_ms)
        finest = min(ranking, key=lambda point: point.setting.rows * point.setting.columns)
        for index, start in enumerate((ranking[0], finest)):
            progress(_FIRST_STAGE_SHARE + _DESCENT_SHARE * index, "tuning OpenCV")
            self._descend(start, limit_ms)
        self._descend(self._best_within(limit_ms)[0], limit_ms)
        # The tuned options may suit another mode or size better still.
        tuned = self._best_within(limit_ms)[0].setting
        for point in self.front:
            self._point(replace(tuned, mode=point.setting.mode, rows=point.setting.rows, columns=point.setting.columns))
        best = self._best_within(limit_ms)[0]
        return replace(best, ms=self._warm_ms(best.setting))

    @property
    def front(self) -> list[RivalPoint]:
        """The settings tried that no other beats in both time and error, fastest first."""
        front: list[RivalPoint] = []
        for point in sorted(self._points.values(), key=lambda point: point.ms):
            if not front or point.d1 < front[-1].d1:
                front.append(point)
        return front

    def tally(self, setting: SgbmSetting, pairs: Sequence[StereoPair]) -> Tally:
        """Returns a setting's errors on some frames."""
        tally = Tally()
        for pair in pairs:
            tally.add(setting.match(pair, self._disparities), pair)
        return tally

    def _best_within(self, limit_ms: float) -> list[RivalPoint]:
        return sorted((point for point in self._points.values() if point.ms <= limit_ms), key=lambda point: point.d1)

    def _descend(self, best: RivalPoint, limit_ms: float) -> None:
        """Moves each option in turn along its values, for as long as the error falls."""
        for (option, values), direction in product(_OPTIONS.items(), (1, -1)):
            while 0 <= (index := values.index(getattr(best.setting, option)) + direction) < len(values):
                change: dict[str, Any] = {option: values[index]}
                point = self._point(replace(best.setting, **change))
                if point.ms > limit_ms or point.d1 >= best.d1:
                    break
                best = point

    def _point(self, setting: SgbmSetting) -> RivalPoint:
        if setting not in self._points:
            d1 = self.tally(setting, self._tuning).d1
            with opencv_threads(self._threads):
                times_ms = [timed(lambda: setting.match(self._timed_on, self._disparities)).ms for _ in range(2)]
            self._points[setting] = RivalPoint(setting, min(times_ms), d1)
        return self._points[setting]

    def _warm_ms(self, setting: SgbmSetting) -> float:
        with opencv_threads(self._threads):
            return median_warm_call(lambda: setting.match(self._timed_on, self._disparities), _TIMING_S).ms
