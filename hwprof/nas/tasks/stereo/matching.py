"""Computes raw and refined disparity maps with ONNX Runtime."""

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
from hwprof.nas.tasks.stereo.model import TrainedNetwork, own_network
from hwprof.nas.tasks.stereo.refinement.filters import fill_gaps
from hwprof.nas.tasks.stereo.refinement.pipeline import Stopwatch, refine_map, refine_scores
from hwprof.nas.tasks.stereo.refinement.steps import DEFAULT_WITHOUT_SCORES, MAP_STEPS, Refinement
from hwprof.zoo.stereo.space import MOST_DISPARITIES, check_disparities

# A frame with more scores goes in strips of rows, to keep within a few gigabytes.
_MOST_SCORES = 1 << 27
# Rows that a strip has beyond those that its features need, for the paths of the semi-global step.
_RUN_UP = 24
_NETWORK = "network"


@dataclass(frozen=True)
class Match:
    raw: np.ndarray
    refined: np.ndarray
    network_ms: float
    steps_ms: dict[str, float]


class Matcher(ABC):
    """`disparities` is None where the model does not tell."""

    refinement: Refinement
    disparities: int | None
    trained_on: frozenset[str] = frozenset()

    def __call__(self, pair: StereoPair) -> Match:
        watch = Stopwatch()
        views = [standardise(view).transpose(2, 0, 1)[None] for view in (pair.left, pair.right)]
        raw, partly_refined = self._match(pair, views, watch)
        refined = refine_map(self.refinement, partly_refined, watch)
        return Match(raw, refined, watch.milliseconds.pop(_NETWORK), dict(watch.milliseconds))

    @abstractmethod
    def _match(self, pair: StereoPair, views: list[np.ndarray], watch: Stopwatch) -> tuple[np.ndarray, np.ndarray]:
        """The raw map, and that after the steps on the scores."""


class OwnMatcher(Matcher):
    """Rebuilds the network for each size of frame."""

    def __init__(self, network: TrainedNetwork) -> None:
        self.refinement, self.disparities = network.refinement, network.disparities
        self.trained_on = network.trained_on
        self._network = replace(network, with_scores=bool(network.refinement.needing_scores))
        self._frame: Frame | None = None

    def _match(self, pair: StereoPair, views: list[np.ndarray], watch: Stopwatch) -> tuple[np.ndarray, np.ndarray]:
        (height, width), overlap = pair.frame, self._network.genotype.reach + _RUN_UP
        most_rows = max(_MOST_SCORES // (width * max(self._network.disparities, 128)), 3 * overlap)
        kept = height if height <= most_rows else math.ceil(height / math.ceil(height / (most_rows - 2 * overlap)))
        rows = min(kept + 2 * overlap, height)
        if self._frame != (rows, width):
            self._frame = rows, width
            self._session = _session(replace(self._network, frame=self._frame).to_onnx().SerializeToString())
        maps = np.empty((2, height, width), np.float32)
        for first in range(0, height, kept):
            top = min(max(first - overlap, 0), height - rows)
            strip = self._match_strip([view[:, :, top : top + rows] for view in views], pair.left[top:][:rows], watch)
            maps[:, first : first + kept] = np.array(strip)[:, first - top :][:, :kept]
        return maps[0], maps[1]

    def _match_strip(self, views: list[np.ndarray], left: np.ndarray, watch: Stopwatch) -> list[np.ndarray]:
        with watch.timing(_NETWORK):
            raw, *scores = self._session.run(None, {"left": views[0], "right": views[1]})
        return [raw[0], refine_scores(self.refinement, scores[0][0], left, watch) if scores else raw[0]]


class _FileMatcher(Matcher):
    """Runs any model from two images to a map, as it is."""

    def __init__(self, path: Path, refinement: Refinement, disparities: int | None) -> None:
        if steps := refinement.needing_scores:
            raise InputError(
                f"Only an unchanged file of `hwprof search` or `train` gives the scores that {steps[0]} needs. "
                f"For {path}, choose --refine from: none, {', '.join(MAP_STEPS)}."
            )
        self.refinement, self.disparities, self._path = refinement, disparities, path
        self._session: Any = None

    def _match(self, pair: StereoPair, views: list[np.ndarray], watch: Stopwatch) -> tuple[np.ndarray, np.ndarray]:
        try:
            self._session = self._session or _session(self._path)
            feed = {port.name: view for port, view in zip(self._session.get_inputs(), views, strict=True)}
            with watch.timing(_NETWORK):
                raw = np.asarray(self._session.run(None, feed)[0], np.float32).reshape(pair.frame)
        except Exception as error:  # ONNX Runtime's errors share no narrower class.
            raise InputError(
                f"{self._path} gave no disparity map for {pair.name} ({' '.join(str(error).split())}). Give a file of "
                f"`hwprof train`, or a model from two 1x3x{pair.frame[0]}x{pair.frame[1]} images to a map."
            ) from error
        if not self.refinement.steps:
            return raw, raw
        return raw, fill_gaps(np.where(np.isfinite(raw), raw, np.nan)).clip(0, MOST_DISPARITIES)


def open_matcher(path: Path, refine: str | None = None, disparities: int | None = None) -> Matcher:
    """Without `refine` or `disparities`, those that the file was made for."""
    refinement = None if refine is None else Refinement.parse(refine)
    if disparities is not None:
        check_disparities(disparities)
    model = open_model(path)
    if own := own_network(model, path):
        return OwnMatcher(
            replace(own, refinement=refinement or own.refinement, disparities=disparities or own.disparities)
        )
    inputs = {value.name for value in model.graph.input} - {tensor.name for tensor in model.graph.initializer}
    if len(inputs) != 2:
        raise InputError(
            f"{path} does not take a left and a right image. Give a stereo network, or to `evaluate` also a "
            "classifier, which makes one row of scores from an image."
        )
    return _FileMatcher(path, refinement or Refinement.parse(DEFAULT_WITHOUT_SCORES), disparities)


def score_network(network: TrainedNetwork, pairs: Sequence[StereoPair]) -> Score:
    """One less the refined D1 of the deployed ONNX graph."""
    matcher, raw, refined, refinement_ms = OwnMatcher(network), Tally(), Tally(), 0.0
    for pair in pairs:
        match = matcher(pair)
        raw.add(match.raw, pair)
        refined.add(match.refined, pair)
        refinement_ms += sum(match.steps_ms.values()) / len(pairs)
    return Score(1 - refined.d1 / 100, {"d1_raw": raw.d1, "refinement_ms": refinement_ms})


def _session(model: bytes | Path) -> Any:
    _share_one_arena()
    # Threads that spin after a call would slow the refinement that follows it.
    switches = "session.use_env_allocators", "session.force_spinning_stop"
    return open_session(model, memory_pattern=False, switches=switches)


@cache
def _share_one_arena() -> None:
    """Touching a fresh gigabyte for each session would take longer than the matching."""
    runtime = quiet_onnxruntime()
    memory = runtime.OrtMemoryInfo("Cpu", runtime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, runtime.OrtMemType.DEFAULT)
    runtime.create_and_register_allocator(memory, None)
