"""Computes raw and refined disparity maps with ONNX Runtime, and scores a network by them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from hwprof.data.stereo.images import standardise
from hwprof.data.stereo.metrics import Tally
from hwprof.data.stereo.pairs import Frame, StereoPair
from hwprof.errors import InputError
from hwprof.graph.loader import open_model
from hwprof.graph.onnx_io.runtime import open_session, quiet_onnxruntime
from hwprof.nas.tasks.base import Score
from hwprof.nas.tasks.stereo.model import StereoNetwork, read_stereo_network
from hwprof.nas.tasks.stereo.refinement.filters import fill_gaps
from hwprof.nas.tasks.stereo.refinement.pipeline import Stopwatch, refine_map, refine_scores
from hwprof.nas.tasks.stereo.refinement.steps import DEFAULT_WITHOUT_SCORES, MAP_STEPS, Refinement
from hwprof.zoo.stereo.genotype import Genotype
from hwprof.zoo.stereo.network import deployed_graph
from hwprof.zoo.stereo.space import MOST_DISPARITIES, check_disparities

# A frame with more scores is matched in strips of rows, to keep within a few gigabytes.
_MOST_SCORES = 1 << 27
# A pixel counts as at least this many scores, since its features take memory too.
_FEWEST_SCORES_PER_PIXEL = 128
# The rows that a strip has beyond those that its features need, for the paths of the semi-global step.
_PATH_OVERLAP_ROWS = 24
# The name of the network's time in a stopwatch.
_NETWORK = "network"

# Rough costs of scoring on two CPU cores. A search corrects them by the times that it sees.
_MACS_PER_SECOND = 8e10
_PER_SCORE_S = 1e-8
_PER_REFINED_SCORE_S = 2.5e-8
# The frame on which a network's MACs for each pixel are counted.
_TYPICAL_FRAME = (200, 1000)


@dataclass(frozen=True)
class Match:
    """A pair's disparity map before and after refinement, with the times of the network and of each step."""

    raw: np.ndarray
    refined: np.ndarray
    network_ms: float
    steps_ms: dict[str, float]


class Matcher(ABC):
    """A stereo network with its refinement, which is called with a pair.

    Attributes:
        refinement: The steps that follow the network.
        disparities: The size of the network's range, or None if neither the model nor the user tells.
        trained_on: The checksums of the frames that the network is known to have trained on.
    """

    refinement: Refinement
    disparities: int | None
    trained_on: frozenset[str] = frozenset()

    def __call__(self, pair: StereoPair) -> Match:
        """Returns the disparity maps of the pair's left view."""
        watch = Stopwatch()
        inputs = [standardise(view).transpose(2, 0, 1)[None] for view in (pair.left, pair.right)]
        raw, partly_refined = self._match(pair, inputs, watch)
        refined = refine_map(self.refinement, partly_refined, watch)
        steps_ms = dict(watch.milliseconds)
        network_ms = steps_ms.pop(_NETWORK)
        return Match(raw=raw, refined=refined, network_ms=network_ms, steps_ms=steps_ms)

    @abstractmethod
    def _match(self, pair: StereoPair, inputs: list[np.ndarray], watch: Stopwatch) -> tuple[np.ndarray, np.ndarray]:
        """Returns the raw map, and the map after the steps on the scores. `inputs` are the two views, as 1×3×H×W."""


class RebuildingMatcher(Matcher):
    """Runs a network that hwprof trained. It rebuilds it for each size of frame, and takes large frames in strips."""

    def __init__(self, network: StereoNetwork) -> None:
        self.refinement = network.refinement
        self.disparities = network.disparities
        self.trained_on = network.trained_on
        self._network = replace(network, with_scores=bool(network.refinement.score_steps))
        self._session: Any = None
        self._session_frame: Frame | None = None

    def _match(self, pair: StereoPair, inputs: list[np.ndarray], watch: Stopwatch) -> tuple[np.ndarray, np.ndarray]:
        # Each strip gives `kept_rows` of the maps. It overlaps its neighbours, so that those rows have their context.
        height, width = pair.frame
        overlap = self._network.genotype.reach + _PATH_OVERLAP_ROWS
        kept_rows = self._kept_rows(pair.frame, overlap)
        strip_rows = min(kept_rows + 2 * overlap, height)
        self._build_for((strip_rows, width))
        raw = np.empty(pair.frame, np.float32)
        partly_refined = np.empty(pair.frame, np.float32)
        for first_kept in range(0, height, kept_rows):
            top = min(max(first_kept - overlap, 0), height - strip_rows)
            strip = slice(top, top + strip_rows)
            strip_inputs = [view[:, :, strip] for view in inputs]
            strip_raw, strip_refined = self._match_strip(strip_inputs, pair.left[strip], watch)
            kept_in_frame = slice(first_kept, first_kept + kept_rows)
            kept_in_strip = slice(first_kept - top, first_kept - top + kept_rows)
            raw[kept_in_frame] = strip_raw[kept_in_strip]
            partly_refined[kept_in_frame] = strip_refined[kept_in_strip]
        return raw, partly_refined

    def _kept_rows(self, frame: Frame, overlap: int) -> int:
        """Returns the number of rows that each strip gives, if the frame is cut evenly into the fewest that fit."""
        height, width = frame
        scores_per_row = width * max(self._network.disparities, _FEWEST_SCORES_PER_PIXEL)
        most_rows = max(_MOST_SCORES // scores_per_row, 3 * overlap)
        if height <= most_rows:
            return height
        strips = math.ceil(height / (most_rows - 2 * overlap))
        return math.ceil(height / strips)

    def _build_for(self, frame: Frame) -> None:
        if self._session_frame != frame:
            self._session_frame = frame
            self._session = _open_matching_session(replace(self._network, frame=frame).to_onnx().SerializeToString())

    def _match_strip(
        self, inputs: list[np.ndarray], left_view: np.ndarray, watch: Stopwatch
    ) -> tuple[np.ndarray, np.ndarray]:
        with watch.timing(_NETWORK):
            outputs = self._session.run(None, {"left": inputs[0], "right": inputs[1]})
        raw = outputs[0][0]
        if not self._network.with_scores:
            return raw, raw
        scores = outputs[1][0]
        return raw, refine_scores(self.refinement, scores, left_view, watch)


class _FileMatcher(Matcher):
    """Runs any model from two images to a map, as it is."""

    def __init__(self, path: Path, refinement: Refinement, disparities: int | None) -> None:
        if steps := refinement.score_steps:
            raise InputError(
                f"Only an unchanged file of `hwprof search` or `train` gives the scores that {steps[0]} needs. "
                f"For {path}, choose --refine from: none, {', '.join(MAP_STEPS)}."
            )
        self.refinement = refinement
        self.disparities = disparities
        self._path = path
        self._session: Any = None

    def _match(self, pair: StereoPair, inputs: list[np.ndarray], watch: Stopwatch) -> tuple[np.ndarray, np.ndarray]:
        try:
            if self._session is None:
                self._session = _open_matching_session(self._path)
            feed = {port.name: view for port, view in zip(self._session.get_inputs(), inputs, strict=True)}
            with watch.timing(_NETWORK):
                raw = np.asarray(self._session.run(None, feed)[0], np.float32).reshape(pair.frame)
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
        return raw, fill_gaps(with_gaps).clip(0, MOST_DISPARITIES)


def open_matcher(path: Path, refine: str | None = None, disparities: int | None = None) -> Matcher:
    """Returns the matcher for a model's file. `refine` and `disparities` default to those that it was made for."""
    refinement = None if refine is None else Refinement.parse(refine)
    if disparities is not None:
        check_disparities(disparities)
    model = open_model(path)
    if network := read_stereo_network(model, path):
        network = replace(
            network, refinement=refinement or network.refinement, disparities=disparities or network.disparities
        )
        return RebuildingMatcher(network)
    inputs = {value.name for value in model.graph.input} - {tensor.name for tensor in model.graph.initializer}
    if len(inputs) != 2:
        raise InputError(
            f"{path} does not take a left and a right image. Give a stereo network, or to `evaluate` also a "
            "classifier, which makes one row of scores from an image."
        )
    return _FileMatcher(path, refinement or Refinement.parse(DEFAULT_WITHOUT_SCORES), disparities)


def score_network(network: StereoNetwork, pairs: Sequence[StereoPair]) -> Score:
    """Returns the score of the deployed ONNX graph, whose accuracy is 1 − refined D1 / 100.

    Its details are the raw D1, and the refinement's mean time for a pair.
    """
    matcher = RebuildingMatcher(network)
    raw = Tally()
    refined = Tally()
    refinement_ms = 0.0
    for pair in pairs:
        match = matcher(pair)
        raw.add(match.raw, pair)
        refined.add(match.refined, pair)
        refinement_ms += sum(match.steps_ms.values()) / len(pairs)
    return Score(accuracy=1 - refined.d1 / 100, details={"d1_raw": raw.d1, "refinement_ms": refinement_ms})


def scoring_seconds_per_pixel(genotype: Genotype, disparities: int, refinement: Refinement) -> float:
    """Returns about how long `score_network` takes for each pixel, on two CPU cores."""
    macs_per_pixel = deployed_graph(genotype, _TYPICAL_FRAME, disparities).macs / math.prod(_TYPICAL_FRAME)
    per_score_s = _PER_REFINED_SCORE_S if refinement.score_steps else _PER_SCORE_S
    return macs_per_pixel / _MACS_PER_SECOND + disparities * per_score_s


def _open_matching_session(model: bytes | Path) -> Any:
    _share_one_arena()
    switches = (
        "session.use_env_allocators",
        "session.force_spinning_stop",  # Threads that spin after a call would slow the refinement that follows it.
    )
    return open_session(model, memory_pattern=False, switches=switches)


@cache
def _share_one_arena() -> None:
    """Registers one memory arena for all sessions. Touching a fresh gigabyte for each would outlast the matching."""
    runtime = quiet_onnxruntime()
    memory = runtime.OrtMemoryInfo("Cpu", runtime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, runtime.OrtMemType.DEFAULT)
    runtime.create_and_register_allocator(memory, None)
