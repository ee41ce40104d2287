"""Computes the raw and refined disparity maps of a pair."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from hwprof.data.stereo.metrics import Tally
from hwprof.data.stereo.pairs import Frame, StereoPair
from hwprof.errors import InputError
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.nas.tasks.base import Score
from hwprof.nas.tasks.stereo.matching.images import edge_guide, enlarged, shrunken, tower_input
from hwprof.nas.tasks.stereo.matching.runtimes import Call, Runtime, onnx_runtime
from hwprof.nas.tasks.stereo.matching.timing import Timed, median_warm_call
from hwprof.nas.tasks.stereo.model import StereoNetwork
from hwprof.nas.tasks.stereo.refinement.filters import fill_gaps
from hwprof.nas.tasks.stereo.refinement.pipeline import CostVolume, Stopwatch, refine_map
from hwprof.zoo.stereo.genotype import AS_GIVEN, Genotype
from hwprof.zoo.stereo.network import tower_graph, towers_graph
from hwprof.zoo.stereo.refinement import MAP_STEPS, Refinement
from hwprof.zoo.stereo.space import MOST_DISPARITIES

# A frame with more scores is matched in strips of rows, to keep within a few gigabytes.
_MOST_SCORES = 1 << 27
# A pixel counts as at least this many scores, since its features take memory too.
_FEWEST_SCORES_PER_PIXEL = 128
# The rows that a strip has beyond those that its features need, for the paths of the semi-global step.
_PATH_OVERLAP_ROWS = 40
# The names in a stopwatch of the network's time, and of that for passing arrays to a worker and back.
NETWORK = "network"
HANDOVER = "handover"

# Rough costs of scoring on two CPU cores. A search corrects them by the times that it sees.
_MACS_PER_SECOND = 6e10
_PER_SCORE_S = 2.5e-9


@dataclass(frozen=True)
class Match:
    """A pair's disparity map, with the times that it took.

    Attributes:
        raw: The map before refinement, if that was asked for.
        refined: The map after it.
        network_ms: The time of the towers and the correlation.
        steps_ms: The time of each step of the refinement.
        handover_ms: The time for passing arrays to a device's worker and back, which a deployed program would not take.
    """

    raw: np.ndarray | None
    refined: np.ndarray
    network_ms: float
    steps_ms: dict[str, float]
    handover_ms: float


@contextmanager
def opencv_threads(threads: int) -> Iterator[None]:
    """Gives OpenCV this many threads for a `with` block."""
    before = cv2.getNumThreads()
    cv2.setNumThreads(threads)
    try:
        yield
    finally:
        cv2.setNumThreads(before)


def strips_of(genotype: Genotype, frame: Frame, disparities: int) -> Iterator[tuple[slice, slice]]:
    """Yields the matched rows of the fewest strips of one size that fit, each with those of its own rows that count.

    The rest overlap its neighbours, so that the rows which count have their context.
    """
    height, width = genotype.preparation.matched_frame(frame)
    overlap = genotype.reach + _PATH_OVERLAP_ROWS
    scores_per_row = width * max(genotype.preparation.matched_disparities(disparities), _FEWEST_SCORES_PER_PIXEL)
    most_rows = max(_MOST_SCORES // scores_per_row, 3 * overlap)
    strips = 1 if height <= most_rows else math.ceil(height / (most_rows - 2 * overlap))
    kept_rows = math.ceil(height / strips)
    strip_rows = min(kept_rows + 2 * overlap, height)
    for first_kept in range(0, height, kept_rows):
        top = min(max(first_kept - overlap, 0), height - strip_rows)
        yield slice(top, top + strip_rows), slice(first_kept - top, first_kept - top + kept_rows)


class Matcher(ABC):
    """A stereo network with its refinement, which is called with a pair.

    Attributes:
        refinement: The steps that follow the network.
        disparities: The size of the network's range, or None if neither the model nor the user tells.
        runtime: What runs the network. Its threads are the refinement's too.
        trained_on: The checksums of the frames that the network is known to have trained on.
        warnings: Say so if the runtime is not the one that the network was searched for.
    """

    refinement: Refinement
    disparities: int | None
    runtime: Runtime
    trained_on: frozenset[str] = frozenset()
    warnings: Sequence[str] = ()

    def __call__(self, pair: StereoPair, with_raw: bool = False) -> Match:
        """Returns the disparity map of the pair's left view."""
        watch = Stopwatch()
        with opencv_threads(self.runtime.threads):
            raw, refined = self._match(pair, with_raw, watch)
        steps_ms = dict(watch.milliseconds)
        network_ms = steps_ms.pop(NETWORK)
        handover_ms = steps_ms.pop(HANDOVER, 0.0)
        return Match(raw=raw, refined=refined, network_ms=network_ms, steps_ms=steps_ms, handover_ms=handover_ms)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:  # noqa: B027 - only a matcher with a worker has anything to end.
        """Frees the device."""

    @property
    def ran_with(self) -> str:
        """The runtime and the hardware, in words."""
        return str(self.runtime)

    def timed(self, pair: StereoPair) -> Timed[Match]:
        """Returns a warm call with its time, for a pair whose size has been matched before."""
        call_ms, match = median_warm_call(partial(self, pair))
        return Timed(call_ms - match.handover_ms, match)

    @abstractmethod
    def _match(self, pair: StereoPair, with_raw: bool, watch: Stopwatch) -> tuple[np.ndarray | None, np.ndarray]:
        """Returns the raw map and the refined one."""

    def _standardised(self, pair: StereoPair) -> list[np.ndarray]:
        """Returns the two views as a file takes them."""
        return [
            tower_input(view, shrunken(view, AS_GIVEN, self.runtime.threads), AS_GIVEN, margin=0)
            for view in (pair.left, pair.right)
        ]


class CpuMatcher(Matcher):
    """Runs a network that hwprof trained on the host's CPU, where the runtime gets only the towers.

    It builds them for each size of frame, and takes large frames in strips.
    """

    def __init__(self, network: StereoNetwork, runtime: Runtime) -> None:
        self.refinement = network.refinement
        self.disparities = network.disparities
        self.runtime = runtime
        self.trained_on = network.trained_on
        self._network = network
        self._preparation = network.genotype.preparation
        self._margin = network.genotype.patch // 2
        self._matched_disparities = self._preparation.matched_disparities(network.disparities)
        self._built_for = lru_cache(maxsize=1)(self._build)

    def _match(self, pair: StereoPair, with_raw: bool, watch: Stopwatch) -> tuple[np.ndarray | None, np.ndarray]:
        preparation = self._preparation
        left_means = shrunken(pair.left, preparation, self.runtime.threads)
        right_means = shrunken(pair.right, preparation, self.runtime.threads)
        left = tower_input(pair.left, left_means, preparation, self._margin)
        right = tower_input(pair.right, right_means, preparation, self._margin)
        guide = edge_guide(left_means)

        raw_parts = []
        refined_parts = []
        for strip, kept in strips_of(self._network.genotype, pair.frame, self._network.disparities):
            towers, volume = self._built_for(guide[strip].shape)
            padded = slice(strip.start, strip.stop + 2 * self._margin)
            with watch.timing(NETWORK):
                features = towers([np.ascontiguousarray(view[:, :, padded]) for view in (left, right)])
                volume.correlate(features[0][0], features[1][0])
                if with_raw or not self.refinement.score_steps:
                    raw_parts.append(volume.raw_map()[kept])
            if self.refinement.score_steps:
                refined_parts.append(volume.refined_map(self.refinement, guide[strip], watch)[kept])

        refined = refine_map(self.refinement, np.vstack(refined_parts or raw_parts), watch)
        raw = enlarged(np.vstack(raw_parts), preparation, pair.frame, smooth=False) if with_raw else None
        return raw, enlarged(refined, preparation, pair.frame, smooth=bool(self.refinement.steps))

    def _build(self, frame: Frame) -> tuple[Call, CostVolume]:
        model = to_onnx(towers_graph(self._network.genotype, frame), self._network.weights)
        volume = CostVolume(frame, self._matched_disparities, self._preparation, self.runtime.threads)
        return self.runtime.load(model.SerializeToString()), volume


class FileMatcher(Matcher):
    """Runs any model from two images to a map, as it is."""

    def __init__(self, path: Path, refinement: Refinement, disparities: int | None, threads: int) -> None:
        if steps := refinement.score_steps:
            raise InputError(
                f"Only an unchanged file of `hwprof search` or `train` gives the scores that {steps[0]} needs. "
                f"For {path}, choose --refine from: none, {', '.join(MAP_STEPS)}."
            )
        self.refinement = refinement
        self.disparities = disparities
        self.runtime = onnx_runtime(threads)
        self._path = path
        self._call: Call | None = None

    def _match(self, pair: StereoPair, with_raw: bool, watch: Stopwatch) -> tuple[np.ndarray | None, np.ndarray]:
        inputs = self._standardised(pair)
        try:
            self._call = self._call or self.runtime.load(self._path)
            with watch.timing(NETWORK):
                raw = np.asarray(self._call(inputs)[0], np.float32).reshape(pair.frame)
        except Exception as error:  # ONNX Runtime's errors share no narrower class.
            reason = " ".join(str(error).split())
            height, width = pair.frame
            raise InputError(
                f"{self._path} gave no disparity map for {pair.name} ({reason}). Give a file of "
                f"`hwprof train`, or a model from two 1x3x{height}x{width} images to a map."
            ) from error
        if not self.refinement.steps:
            return raw, raw
        # The filters need finite values in a sane range, which a model from elsewhere need not give.
        with_gaps = np.where(np.isfinite(raw), raw, np.nan)
        return raw, refine_map(self.refinement, fill_gaps(with_gaps).clip(0, MOST_DISPARITIES), watch)


def scoring_matcher(network: StereoNetwork, threads: int) -> Matcher:
    """Returns a matcher for when only the maps count, and not their times."""
    return CpuMatcher(network, Runtime(threads=threads))


def score_network(network: StereoNetwork, pairs: Sequence[StereoPair], threads: int) -> Score:
    """Returns a network's score, whose accuracy is 1 − refined D1 / 100.

    Its details are the raw D1, and the refinement's mean time for a pair.
    """
    matcher = scoring_matcher(network, threads)
    raw = Tally()
    refined = Tally()
    refinement_ms = 0.0
    for pair in pairs:
        match = matcher(pair, with_raw=True)
        assert match.raw is not None
        raw.add(match.raw, pair)
        refined.add(match.refined, pair)
        refinement_ms += sum(match.steps_ms.values()) / len(pairs)
    return Score(accuracy=1 - refined.d1 / 100, details={"d1_raw": raw.d1, "refinement_ms": refinement_ms})


def scoring_seconds_per_pixel(genotype: Genotype, disparities: int) -> float:
    """Returns about how long `score_network` takes for each pixel of a frame, on two CPU cores."""
    preparation = genotype.preparation
    macs_per_pixel = 2 * sum(math.prod(node.layer.weights.get("weight", (0,))) for node in tower_graph(genotype).nodes)
    matched_s = macs_per_pixel / _MACS_PER_SECOND + preparation.matched_disparities(disparities) * _PER_SCORE_S
    return matched_s / (preparation.rows * preparation.columns)
