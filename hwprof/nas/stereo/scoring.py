"""KITTI's D1 error."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hwprof.data.stereo import StereoPair, read_pairs
from hwprof.errors import InputError
from hwprof.nas.stereo.model import open_matcher
from hwprof.workdir import PathLike


@dataclass(frozen=True)
class FrameScore:
    name: str
    pixels: int
    d1_raw: float


@dataclass(frozen=True)
class Evaluation:
    """D1 is in percent of the pixels that have ground truth, pooled over the frames."""

    d1_raw: float
    frames: list[FrameScore]


def evaluate(model: PathLike, data: PathLike | None = None, *, frames: Sequence[str] = ()) -> Evaluation:
    """Scores a stereo network on the named frames of a KITTI 2015 folder, or on all."""
    matcher = open_matcher(Path(model))
    return score_pairs(matcher, read_pairs(None if data is None else Path(data), frames))


def wrong_pixels(disparity: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Where the error exceeds both 3 pixels and 5% of the truth. A pixel without an estimate is wrong."""
    error = np.abs(disparity - truth)
    return np.isfinite(truth) & ~((error <= 3) | (error <= 0.05 * truth))


def score_pairs(matcher: Callable[[StereoPair], np.ndarray], pairs: Iterable[StereoPair]) -> Evaluation:
    frames = []
    for pair in pairs:
        if known := int(np.isfinite(pair.truth).sum()):
            frames.append(
                FrameScore(pair.name, known, 100 * int(wrong_pixels(matcher(pair), pair.truth).sum()) / known)
            )
    if not frames:
        raise InputError("The ground truth of these frames is empty. Name other frames.")
    return Evaluation(float(np.average([f.d1_raw for f in frames], weights=[f.pixels for f in frames])), frames)
