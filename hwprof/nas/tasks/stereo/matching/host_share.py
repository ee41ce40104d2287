"""The host's share of a stereo network's time: all that lies outside the runtime, from two images to the refined map.

No table has rows for this code, so each part is timed on this machine, once, on made-up frames. The times are kept in
the user's cache, so that a search which is repeated or resumed makes the same choices.
"""

import hashlib
import json
import platform
import statistics
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from hwprof.data.stereo.pairs import Frame
from hwprof.errors import HwprofError
from hwprof.nas.tasks.stereo.matching.images import edge_guide, enlarged, shrunken, tower_input
from hwprof.nas.tasks.stereo.matching.matcher import opencv_threads
from hwprof.nas.tasks.stereo.matching.runtimes import Runtime
from hwprof.nas.tasks.stereo.matching.timing import HostProbe, timed
from hwprof.nas.tasks.stereo.refinement.pipeline import CostVolume, Stopwatch, refine_map
from hwprof.writing import replacing
from hwprof.zoo.stereo.genotype import AS_GIVEN, Preparation
from hwprof.zoo.stereo.refinement import Refinement

# A larger frame is timed on a band of its rows. This many scores already overflow any cache.
_MOST_TIMED_SCORES = 1 << 24
_MOST_TIMED_PIXELS = 1 << 20
_CALLS = 3
# The fast level is the bottom of the fast state. A usual reading in that state is this much higher.
_USUAL_PROBE_RATIO = 1.04
_BALLAST_BYTES = 48 << 20
# The correlation's time is linear in the features, and is timed for these two counts.
_FEW_FEATURES = 8
_MANY_FEATURES = 32
_TYPICAL_MARGIN = 4
# A made-up frame's disparity grows from its top to this share of the range, as a road's does.
_NEAREST_SHARE = 0.6
# The share of its pixels that match nothing, in blocks of this side.
_UNMATCHED_SHARE = 0.15
_UNMATCHED_SIDE = 8


class HostShare:
    """Tells how long the host works on one frame.

    Args:
        frame: The height and width of the images.
        disparities: The size of the range.
        runtime: The device. On a CPU the host also correlates; from an accelerator it gets the scores or the map.
        level_ms: For a CPU, the probe's fast level. Each time is scaled by how the probe's time here compares with it,
            which allows for a disturbed spell, and roughly for another machine.
        identity: Names the predictor, so that a new `fit` brings new times. Without it they are not kept.
    """

    def __init__(
        self, frame: Frame, disparities: int, runtime: Runtime, level_ms: float | None, identity: str | None
    ) -> None:
        self._frame = frame
        self._disparities = disparities
        self._runtime = runtime
        self._level_ms = level_ms
        self._ballast = np.zeros(_BALLAST_BYTES, np.uint8)
        self._file = None
        self._parts_ms: dict[str, float] = {}
        if identity is not None:
            key = repr((platform.node(), version("hwprof"), version("numba"), frame, disparities, runtime, identity))
            self._file = _folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
            with suppress(OSError, ValueError, TypeError, AttributeError):
                self._parts_ms = {name: float(ms) for name, ms in json.loads(self._file.read_bytes()).items()}

    def ms(self, preparation: Preparation, features: int, refinement: Refinement) -> float:
        """Returns the time for a network whose towers give this many features."""
        size = Preparation(preparation.rows, preparation.columns)
        total_ms = self._part_ms(self._images, preparation) + self._part_ms(self._refining, size, refinement)
        if self._runtime.is_accelerator:
            return total_ms
        few_ms = self._part_ms(self._correlating, size, _FEW_FEATURES)
        many_ms = self._part_ms(self._correlating, size, _MANY_FEATURES)
        per_feature_ms = max(many_ms - few_ms, 0) / (_MANY_FEATURES - _FEW_FEATURES)
        return total_ms + few_ms + per_feature_ms * (features - _FEW_FEATURES)

    def _part_ms(
        self, set_up: Callable[..., Callable[[], float]], preparation: Preparation, *arguments: object
    ) -> float:
        """`set_up` takes a band of the frame and the other arguments, and returns a function that times one call."""
        name = " ".join(map(str, (set_up.__name__, preparation, *arguments)))
        if name not in self._parts_ms:
            height, width = self._frame
            scores_per_row = width * self._disparities / (preparation.rows * preparation.columns**2)
            most_rows = min(_MOST_TIMED_SCORES / scores_per_row, _MOST_TIMED_PIXELS / width)
            rows = min(height, max(int(most_rows), preparation.rows))
            with opencv_threads(self._runtime.threads):
                band_ms = self._fast_state_ms(set_up((rows, width), preparation, *arguments))
            self._parts_ms[name] = band_ms * height / rows
            self._remember()
        return self._parts_ms[name]

    def _fast_state_ms(self, call_ms: Callable[[], float]) -> float:
        call_ms()
        times_ms = []
        readings_ms = []
        for _ in range(_CALLS):
            times_ms.append(call_ms())
            if self._probe:
                readings_ms.append(self._probe.read_ms())
        if self._probe is None:
            return min(times_ms)
        usual_ms = _USUAL_PROBE_RATIO * self._probe.level_ms
        return statistics.median(ms * usual_ms / reading for ms, reading in zip(times_ms, readings_ms, strict=True))

    def _cold_ms(self, call: Callable[[], object]) -> float:
        """Times a call after filling the caches with something else, as the towers do between two frames."""
        self._ballast += 1
        return timed(call).ms

    @cached_property
    def _probe(self) -> HostProbe | None:
        return HostProbe(self._runtime, self._level_ms) if self._level_ms and self._runtime.is_here else None

    def _remember(self) -> None:
        """If the cache cannot be written, the parts are only timed again next time."""
        if self._file:
            with suppress(HwprofError), replacing(self._file) as draft:
                draft.write_text(json.dumps(self._parts_ms))

    def _images(self, frame: Frame, preparation: Preparation) -> Callable[[], float]:
        """Preparing both views, and enlarging the map."""
        views = np.random.default_rng(0).integers(0, 256, (2, *frame, 3), np.uint8)
        matched = np.zeros(preparation.matched_frame(frame), np.float32)
        threads = self._runtime.threads

        def on_cpu() -> None:
            means = [shrunken(view, preparation, threads) for view in views]
            for view, view_means in zip(views, means, strict=True):
                tower_input(view, view_means, preparation, _TYPICAL_MARGIN)
            edge_guide(means[0])
            enlarged(matched, preparation, frame, smooth=True)

        def beside_accelerator() -> None:
            for view in views:
                tower_input(view, shrunken(view, AS_GIVEN, threads), AS_GIVEN, margin=0)
            edge_guide(shrunken(views[0], preparation, threads))
            enlarged(matched, preparation, frame, smooth=True)

        return lambda: self._cold_ms(beside_accelerator if self._runtime.is_accelerator else on_cpu)

    def _correlating(self, frame: Frame, preparation: Preparation, features: int) -> Callable[[], float]:
        left, right = np.ones((2, features, *preparation.matched_frame(frame)), np.float32)
        volume = self._volume(frame, preparation)
        return lambda: self._cold_ms(lambda: volume.correlate(left, right))

    def _refining(self, frame: Frame, preparation: Preparation, refinement: Refinement) -> Callable[[], float]:
        """The steps, with what comes before them: costs from an accelerator's scores, or a CPU's raw map."""
        scores = _road_scores(preparation.matched_frame(frame), preparation.matched_disparities(self._disparities))
        guide = np.zeros(scores.shape[:2], np.uint8)
        volume = self._volume(frame, preparation)
        volume.take_scores(scores)
        raw = volume.raw_map()
        is_accelerator = self._runtime.is_accelerator

        def refine() -> None:
            watch = Stopwatch()
            if refinement.score_steps:
                refine_map(refinement, volume.refined_map(refinement, guide, watch), watch)
            else:
                refine_map(refinement, raw if is_accelerator else volume.raw_map(), watch)

        def call_ms() -> float:
            costs_ms = self._cold_ms(lambda: volume.take_scores(scores))
            return timed(refine).ms + (costs_ms if is_accelerator and refinement.score_steps else 0)

        return call_ms

    def _volume(self, frame: Frame, preparation: Preparation) -> CostVolume:
        disparities = preparation.matched_disparities(self._disparities)
        return CostVolume(preparation.matched_frame(frame), disparities, preparation, self._runtime.threads)


def _road_scores(frame: Frame, disparities: int) -> np.ndarray:
    """Returns scores on which the steps take as long as on a real frame's. Some steps' time depends on the map."""
    height, width = frame
    rng = np.random.default_rng(0)
    best = np.linspace(0, _NEAREST_SHARE * (disparities - 1), height).astype(int)[:, None].repeat(width, axis=1)
    blocks = rng.random((height // _UNMATCHED_SIDE + 1, width // _UNMATCHED_SIDE + 1)) < _UNMATCHED_SHARE
    unmatched = blocks.repeat(_UNMATCHED_SIDE, axis=0).repeat(_UNMATCHED_SIDE, axis=1)[:height, :width]
    best[unmatched] = rng.integers(disparities, size=unmatched.sum())
    scores = np.zeros((height, width, disparities), np.float32)
    np.put_along_axis(scores, best[..., None], 100, axis=2)
    return scores


def _folder() -> Path:
    return user_cache_path("hwprof") / "host-times"
