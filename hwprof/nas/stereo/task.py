"""The stereo task of a search: trains a candidate, scores it on held-out data and saves it."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from hwprof.data.stereo.pairs import Frame, StereoPair
from hwprof.errors import InputError
from hwprof.graph.graph import Graph
from hwprof.graph.onnx_io.model_file import open_model
from hwprof.nas.inheritance import NOTHING, inherit
from hwprof.nas.space import Score
from hwprof.nas.stereo import effort
from hwprof.nas.stereo.crops import CropSampler
from hwprof.nas.stereo.dataset import StereoDataset
from hwprof.nas.stereo.genotype import OPERATIONS, Genotype
from hwprof.nas.stereo.matching import OwnMatcher, score_network
from hwprof.nas.stereo.model import TrainedNetwork, own_network
from hwprof.nas.stereo.network import tower_graph
from hwprof.nas.stereo.recipes import FAST
from hwprof.nas.stereo.refinement.steps import Refinement
from hwprof.nas.stereo.space import StereoSpace

# Scoring a candidate takes about a fifth as long as training it.
_SCORED_PIXELS_AN_UPDATE = 5000
_EXAMPLE_PIXELS = 1_000_000
_SHARING_MEMORY = ("cpu", "ort")


class StereoTask:
    def __init__(
        self,
        data: StereoDataset,
        frame: Frame | None,
        patch: int | None,
        refinement: Refinement,
        freeze: bool,
        seed: int,
    ) -> None:
        self.space = StereoSpace(frame or data.first.frame, data.disparities, patch)
        self._data, self._refinement, self._freeze, self._seed = data, refinement, freeze, seed
        self._crops = CropSampler(data.training, data.disparities, FAST)

    @property
    def settings(self) -> dict[str, Any]:
        """All that must stay the same for a search to be resumed."""
        return {
            "--data": self._data.fingerprint,
            "--frame": "x".join(map(str, self.space.frame)),
            "--disparities": self.space.disparities,
            "--patch": self.space.patch,
            "--refine": str(self._refinement),
            "--freeze": self._freeze,
        }

    def train(self, candidate: Genotype, updates: int, final: bool, parent: Path | None, out: Path) -> Score:
        from hwprof.nas.stereo.trainer import Trainer  # Keras loads only once the input is known to be good.

        inheritance = NOTHING
        if parent:
            donor = _read(parent)
            inheritance = inherit(tower_graph(candidate), tower_graph(donor.genotype), donor.weights, self._freeze)
        trainer = Trainer(candidate, self._crops, self._seed, inheritance)
        for done in range(updates):
            trainer.update(done / updates)
        space, seen = self.space, self._data.trained_on
        network = TrainedNetwork(
            candidate, space.disparities, trainer.weights(), space.frame, self._refinement, trained_on=seen
        )
        network.save(out)
        return score_network(network, self._data.held_out if final else self._data.held_out_part(self._pixels(updates)))

    def nominal_seconds(self, candidate: Genotype, updates: int, final: bool) -> float:
        pixels = sum(pair.left.size // 3 for pair in self._data.held_out)
        pixel_s = effort.scoring_seconds_a_pixel(candidate, self.space.disparities, self._refinement)
        scored = pixels if final else min(pixels, self._pixels(updates))
        return effort.training_seconds(candidate, self._crops, updates) + scored * pixel_s

    def transfer_warnings(self, device_kind: str) -> list[str]:
        if not (steps := self._refinement.needing_scores) or device_kind in _SHARING_MEMORY:
            return []
        millions = self.space.frame[0] * self.space.frame[1] * self.space.disparities / 1e6
        return [
            f"The refinement {','.join(steps)} needs all {millions:.3g} million scores of a frame, and the latency "
            "does not include fetching them from the device. `hwprof train --with-scores` writes a network that gives "
            "them, to predict or measure. --refine median needs only the map."
        ]

    def operation_counts(self, architectures: Iterable[str]) -> dict[str, int]:
        counts = Counter(gene for text in architectures for _, _, gene in Genotype.parse(text).active())
        return {str(gene): counts[gene] for gene in OPERATIONS}

    def drawing(self, architecture: str) -> tuple[Graph, str]:
        genotype = Genotype.parse(architecture)
        return tower_graph(genotype), f"One of the two towers, on a patch of {genotype.patch}×{genotype.patch} pixels"

    def example(self, network: Path) -> tuple[StereoPair, np.ndarray]:
        """A held-out pair, and the refined map that a trained candidate gives for it."""
        pair = self._data.held_out[0]
        pair = pair if pair.truth.size <= _EXAMPLE_PIXELS else self._data.held_out_part(_EXAMPLE_PIXELS)[0]
        return pair, OwnMatcher(_read(network))(pair).refined

    @staticmethod
    def _pixels(updates: int) -> int:
        return _SCORED_PIXELS_AN_UPDATE * updates


def _read(path: Path) -> TrainedNetwork:
    if network := own_network(open_model(path), path):
        return network
    raise InputError(f"{path} was changed since the search wrote it. Restore it, or choose another --run.")
