"""The stereo task of a search: trains a candidate, scores it on held-out data and saves it."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hwprof.data.stereo import StereoPair, read_pairs, split_pairs
from hwprof.errors import InputError
from hwprof.nas.stereo.crops import CropSampler
from hwprof.nas.stereo.genotype import Genotype
from hwprof.nas.stereo.model import Frame, Matcher, open_matcher
from hwprof.nas.stereo.network import deployed_graph
from hwprof.nas.stereo.scoring import score_pairs
from hwprof.nas.stereo.space import StereoSpace
from hwprof.workdir import replacing

_DEFAULT_DISPARITIES = 128
_MOTORCYCLE_DISPARITIES = 64
_LARGEST_SIDE = 16384


class StereoTask:
    def __init__(
        self,
        data: Path | None,
        held_out: Sequence[str],
        frame: Frame | None,
        disparities: int | None,
        patch: int | None,
        folder: Path,
        seed: int,
    ) -> None:
        if frame is not None and not (len(frame) == 2 and all(0 < side <= _LARGEST_SIDE for side in frame)):
            raise InputError(f"--frame takes a height and a width of up to {_LARGEST_SIDE}, like 375x1242.")
        if disparities is None:
            disparities = _MOTORCYCLE_DISPARITIES if data is None else _DEFAULT_DISPARITIES
        pairs = read_pairs(data)
        self.space = StereoSpace(frame or pairs[0].frame, disparities, patch)
        training, self.held_out = split_pairs(pairs, held_out)
        self._example = pairs[0] if len(pairs) == 1 else self.held_out[0]
        self._crops = CropSampler(training, disparities)
        self._folder, self._seed = folder, seed
        self._macs_per_second = 5e10
        self.files: dict[Genotype, Path] = {}
        self.steps: dict[Genotype, int] = {}

    def scoring_seconds(self, genotype: Genotype) -> float:
        """A rough forecast, to keep a candidate from overrunning the budget."""
        return self._scoring_macs(genotype) / self._macs_per_second

    def _scoring_macs(self, genotype: Genotype) -> int:
        return sum(deployed_graph(genotype, pair.frame, self.space.disparities).macs for pair in self.held_out)

    def train_and_score(self, genotype: Genotype, seconds: float) -> float:
        """The accuracy of the deployed ONNX graph: one less its raw D1."""
        from hwprof.nas.stereo.training import train  # TensorFlow loads only once the input is known to be good.

        network, self.steps[genotype] = train(genotype, self._crops, seconds, self._seed % 2**32)
        path = self.files[genotype] = self._folder / f"candidate-{len(self.files) + 1:03}.onnx"
        with replacing(path) as draft:
            draft.write_bytes(network.to_onnx(self.space.frame).SerializeToString())
        start = time.monotonic()
        d1 = score_pairs(Matcher(network.to_onnx), self.held_out).d1_raw
        self._macs_per_second = self._scoring_macs(genotype) / (time.monotonic() - start)
        return 1 - d1 / 100

    def example(self, genotype: Genotype) -> tuple[StereoPair, np.ndarray]:
        """A pair, and the disparity map that a trained candidate gives for it."""
        return self._example, open_matcher(self.files[genotype])(self._example)
