"""Computes the raw and refined disparity maps of a pair."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from hwprof.cores import usable_cores
from hwprof.data.stereo.metrics import Tally
from hwprof.data.stereo.pairs import Frame, StereoPair
from hwprof.errors import InputError
from hwprof.graph.loader import open_model
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.nas.tasks.base import Score
from hwprof.nas.tasks.stereo.matching.images import edge_guide, enlarged, shrunken, tower_input
from hwprof.nas.tasks.stereo.matching.runtimes import Call, Runtime, onnx_runtime
from hwprof.nas.tasks.stereo.model import StereoNetwork, read_stereo_network
from hwprof.nas.tasks.stereo.refinement.filters import fill_gaps
from hwprof.nas.tasks.stereo.refinement.pipeline import CostVolume, Stopwatch, refine_map
from hwprof.zoo.stereo.genotype import AS_GIVEN, Genotype
from hwprof.zoo.stereo.network import tower_graph, towers_graph
from hwprof.zoo.stereo.refinement import DEFAULT_WITHOUT_SCORES, MAP_STEPS, Refinement
from hwprof.zoo.stereo.space import MOST_DISPARITIES, check_disparities

# A frame with more scores is matched in strips of rows, to keep within a few gigabytes.
_MOST_SCORES = 1 << 27
# A pixel counts as at least this many scores, since its features take memory too.
_FEWEST_SCORES_PER_PIXEL = 128
# The rows that a strip has beyond those that its features need, for the paths of the semi-global step.
_PATH_OVERLAP_ROWS = 40
# The name of the network's time in a stopwatch.
_NETWORK = "network"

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
    """

    raw: np.ndarray | None
    refined: np.ndarray
    network_ms: float
    steps_ms: dict[str, float]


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
        network_ms = steps_ms.pop(_NETWORK)
        return Match(raw=raw, refined=refined, network_ms=network_ms, steps_ms=steps_ms)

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
            with watch.timing(_NETWORK):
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


class _AcceleratorMatcher(Matcher):
    """Runs all of a network that hwprof trained on an accelerator, and refines what that returns."""

    def __init__(self, network: StereoNetwork, runtime: Runtime) -> None:
        self.refinement = network.refinement
        self.disparities = network.disparities
        self.runtime = runtime
        self.trained_on = network.trained_on
        self._network = replace(network, with_scores=bool(network.refinement.score_steps))
        self._preparation = network.genotype.preparation
        self._built_for = lru_cache(maxsize=1)(self._build)

    def _match(self, pair: StereoPair, with_raw: bool, watch: Stopwatch) -> tuple[np.ndarray | None, np.ndarray]:
        preparation = self._preparation
        call, volume = self._built_for(pair.frame)
        inputs = self._standardised(pair)
        with watch.timing(_NETWORK):
            outputs = call(inputs)
            raw = outputs[0][0].astype(np.float32)
        if steps := self.refinement.score_steps:
            guide = edge_guide(shrunken(pair.left, preparation, self.runtime.threads))
            with watch.timing(steps[0]):
                volume.take_scores(outputs[1][0])
            matched = volume.refined_map(self.refinement, guide, watch)
        else:
            matched = raw[:: preparation.rows, :: preparation.columns] / preparation.columns
        refined = refine_map(self.refinement, matched, watch)
        return raw, enlarged(refined, preparation, pair.frame, smooth=bool(self.refinement.steps))

    def _build(self, frame: Frame) -> tuple[Call, CostVolume]:
        preparation = self._preparation
        disparities = preparation.matched_disparities(self._network.disparities)
        volume = CostVolume(preparation.matched_frame(frame), disparities, preparation, self.runtime.threads)
        return self.runtime.load(replace(self._network, frame=frame).to_onnx().SerializeToString()), volume


class _FileMatcher(Matcher):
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
            with watch.timing(_NETWORK):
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


def open_matcher(
    path: Path, refine: str | None = None, disparities: int | None = None, threads: int | None = None
) -> Matcher:
    """Returns the matcher for a model's file.

    `refine`, `disparities` and `threads` default to those that it was made for. One that was never searched for gets
    every core.
    """
    refinement = None if refine is None else Refinement.parse(refine)
    if disparities is not None:
        check_disparities(disparities)
    if threads is not None and not 1 <= threads <= usable_cores():
        raise InputError(f"--threads must be from 1 to {usable_cores()}, the number of cores.")
    model = open_model(path)
    if network := read_stereo_network(model, path):
        network = replace(
            network, refinement=refinement or network.refinement, disparities=disparities or network.disparities
        )
        return _own_matcher(network, threads)
    inputs = {value.name for value in model.graph.input} - {tensor.name for tensor in model.graph.initializer}
    if len(inputs) != 2:
        raise InputError(
            f"{path} does not take a left and a right image. Give a stereo network, or to `evaluate` also a "
            "classifier, which makes one row of scores from an image."
        )
    refinement = refinement or Refinement.parse(DEFAULT_WITHOUT_SCORES)
    return _FileMatcher(path, refinement, disparities, threads or usable_cores())


def _own_matcher(network: StereoNetwork, threads: int | None) -> Matcher:
    wanted = network.searched_for or Runtime(threads=usable_cores())
    threads = threads or min(wanted.threads, usable_cores())
    if wanted.is_here:
        matcher_class = _AcceleratorMatcher if wanted.is_accelerator else CpuMatcher
        return matcher_class(network, replace(wanted, threads=threads))
    matcher = CpuMatcher(network, Runtime(threads=threads))
    matcher.warnings = [
        f"The network was searched for {wanted.kind} in {wanted.precision}, which this command cannot use here. It ran "
        f"with {matcher.runtime}, so these times are not that device's."
    ]
    return matcher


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
