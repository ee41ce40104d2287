"""The stereo task of a search: trains a candidate, scores it on held-out data and saves it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hwprof.data.stereo.pairs import Frame
from hwprof.graph.loader import open_model
from hwprof.graph.onnx_io.network_file import changed_since_search
from hwprof.graph.sizes import format_sizes
from hwprof.nas.keras.backend import choose_backend
from hwprof.nas.keras.inheritance import NOTHING, inherit
from hwprof.nas.tasks.base import Job, Score, Task
from hwprof.nas.tasks.stereo import effort
from hwprof.nas.tasks.stereo.crops import CropSampler
from hwprof.nas.tasks.stereo.dataset import StereoDataset
from hwprof.nas.tasks.stereo.matching import OwnMatcher, score_network
from hwprof.nas.tasks.stereo.model import TrainedNetwork, own_network
from hwprof.nas.tasks.stereo.recipes import FAST
from hwprof.nas.tasks.stereo.refinement.steps import Refinement
from hwprof.plots.architecture import plot_architecture
from hwprof.plots.disparity import plot_disparity
from hwprof.plots.search import plot_operations
from hwprof.zoo.stereo.genotype import OPERATIONS, Genotype
from hwprof.zoo.stereo.network import tower_graph
from hwprof.zoo.stereo.space import StereoSpace

# Scoring a candidate takes about a fifth as long as training it.
_SCORED_PIXELS_AN_UPDATE = 5000
_EXAMPLE_PIXELS = 1_000_000
_SHARING_MEMORY = ("cpu", "ort")


class StereoTask(Task[Genotype]):
    error_label = "refined D1 on held-out data (%)"
    sampling = "--space stereo"
    space: StereoSpace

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
        return {
            "--data": self._data.fingerprint,
            "--frame": format_sizes(self.space.frame),
            "--disparities": self.space.disparities,
            "--patch": self.space.patch,
            "--refine": str(self._refinement),
            "--freeze": self._freeze,
        }

    @property
    def about(self) -> dict[str, Any]:
        names = [pair.name for pair in self._data.held_out]
        return {"frame": self.space.frame, "held_out": names, "refine": str(self._refinement)}

    def train(self, job: Job[Genotype]) -> Score:
        choose_backend()
        from hwprof.nas.tasks.stereo.learner import Trainer

        candidate, updates, inheritance = job.candidate, job.updates, NOTHING
        if job.parent:
            donor = _read(job.parent)
            inheritance = inherit(tower_graph(candidate), tower_graph(donor.genotype), donor.weights, self._freeze)
        weights = Trainer(candidate, self._crops, self._seed + job.repeat, inheritance).train(updates)
        space, seen = self.space, self._data.trained_on
        network = TrainedNetwork(candidate, space.disparities, weights, space.frame, self._refinement, trained_on=seen)
        network.save(job.out)
        scored = self._data.held_out if job.final else self._data.held_out_part(self._pixels(updates))
        return score_network(network, scored)

    def nominal_seconds(self, candidate: Genotype, updates: int, final: bool) -> float:
        pixels = sum(pair.left.size // 3 for pair in self._data.held_out)
        pixel_s = effort.scoring_seconds_a_pixel(candidate, self.space.disparities, self._refinement)
        scored = pixels if final else min(pixels, self._pixels(updates))
        return effort.training_seconds(candidate, self._crops, updates) + scored * pixel_s

    def warnings(self, device_kind: str) -> list[str]:
        if not (steps := self._refinement.needing_scores) or device_kind in _SHARING_MEMORY:
            return self._data.warnings
        millions = self.space.frame[0] * self.space.frame[1] * self.space.disparities / 1e6
        return [
            *self._data.warnings,
            f"The refinement {','.join(steps)} needs all {millions:.3g} million scores of a frame, and the latency "
            "does not include fetching them from the device. `hwprof train --with-scores` writes a network that gives "
            "them, to predict or measure. --refine median needs only the map.",
        ]

    def plot(self, architectures: Sequence[str], best: str, best_file: Path) -> list[Path]:
        paths = [best_file.with_name(f"{name}.png") for name in ("operations", "architecture", "disparity")]
        genotype, pair = Genotype.parse(best), self._data.held_out[0]
        plot_operations(_operation_counts(architectures), _operation_counts([best]), paths[0])
        title = f"One of the two towers, on a patch of {genotype.patch}×{genotype.patch} pixels"
        plot_architecture(tower_graph(genotype), title, paths[1])
        pair = pair if pair.truth.size <= _EXAMPLE_PIXELS else self._data.held_out_part(_EXAMPLE_PIXELS)[0]
        plot_disparity(pair, OwnMatcher(_read(best_file))(pair).refined, paths[2])
        return paths

    @staticmethod
    def _pixels(updates: int) -> int:
        return _SCORED_PIXELS_AN_UPDATE * updates


def _operation_counts(architectures: Iterable[str]) -> dict[str, int]:
    counts = Counter(gene for text in architectures for _, _, gene in Genotype.parse(text).active())
    return {str(gene): counts[gene] for gene in OPERATIONS}


def _read(path: Path) -> TrainedNetwork:
    if network := own_network(open_model(path), path):
        return network
    raise changed_since_search(path)
