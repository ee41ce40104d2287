"""The stereo task of a search: trains a candidate, scores it on held-out data and saves it."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hwprof.data.stereo.pairs import Frame
from hwprof.graph.loader import open_model
from hwprof.graph.onnx_io.network_file import changed_since_search
from hwprof.graph.sizes import format_sizes
from hwprof.nas.keras.backend import choose_backend
from hwprof.nas.keras.inheritance import NO_INHERITANCE, Inheritance, inherit
from hwprof.nas.tasks.base import Job, Score, Task
from hwprof.nas.tasks.stereo.crops import CropSampler
from hwprof.nas.tasks.stereo.dataset import StereoDataset
from hwprof.nas.tasks.stereo.matching import RebuildingMatcher, score_network, scoring_seconds_per_pixel
from hwprof.nas.tasks.stereo.model import StereoNetwork, read_stereo_network
from hwprof.nas.tasks.stereo.recipes import FAST
from hwprof.nas.tasks.stereo.refinement.steps import Refinement
from hwprof.plots.architecture import plot_architecture
from hwprof.plots.disparity import plot_disparity
from hwprof.plots.search import plot_operations
from hwprof.profiler.devices.registry import usable_kind
from hwprof.zoo.stereo.genotype import OPERATIONS, Genotype
from hwprof.zoo.stereo.network import tower_graph
from hwprof.zoo.stereo.space import StereoSpace

# With this many, scoring a candidate takes about a fifth as long as training it.
_SCORED_PIXELS_PER_UPDATE = 5000
# The picture of the winner's disparity map shows at most about this many pixels.
_MOST_PICTURED_PIXELS = 1_000_000

# Rough costs of training on two CPU cores. A search corrects them by the times that it sees.
_TRACING_S = 0.8
_TRACING_PER_NODE_S = 0.07
_UPDATE_OVERHEAD_S = 0.015
_MACS_PER_SECOND = 3e10
_PER_ACTIVATION_S = 7e-9
_BYTES_PER_ACTIVATION = 4


class StereoTask(Task[Genotype]):
    """The task of FastStereoNet's space of towers. A candidate's accuracy is 1 − refined D1 / 100."""

    error_label = "refined D1 on held-out data (%)"
    sampling = "--space stereo"
    space: StereoSpace

    def __init__(
        self,
        data: StereoDataset,
        *,
        frame: Frame | None,
        patch: int | None,
        refinement: Refinement,
        freeze: bool,
        seed: int,
    ) -> None:
        self.space = StereoSpace(frame or data.first.frame, data.disparities, patch)
        self._data = data
        self._refinement = refinement
        self._freeze = freeze
        self._seed = seed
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
        from hwprof.nas.tasks.stereo.learner import StereoLearner

        inheritance = self._inheritance(job)
        seed = self._seed + job.repeat
        weights = StereoLearner(job.candidate, self._crops, seed=seed, inheritance=inheritance).train(job.updates)
        network = StereoNetwork(
            genotype=job.candidate,
            disparities=self.space.disparities,
            weights=weights,
            frame=self.space.frame,
            refinement=self._refinement,
            trained_on=self._data.trained_on,
        )
        network.save(job.out)
        if job.final:
            return score_network(network, self._data.held_out)
        return score_network(network, self._data.held_out_part(_SCORED_PIXELS_PER_UPDATE * job.updates))

    def nominal_seconds(self, candidate: Genotype, updates: int, final: bool) -> float:
        pixels = sum(math.prod(pair.frame) for pair in self._data.held_out)
        if not final:
            pixels = min(pixels, _SCORED_PIXELS_PER_UPDATE * updates)
        pixel_s = scoring_seconds_per_pixel(candidate, self.space.disparities, self._refinement)
        return self._training_seconds(candidate, updates) + pixels * pixel_s

    def warnings(self, device_kind: str) -> list[str]:
        steps = self._refinement.score_steps
        device = usable_kind(device_kind)
        if not steps or (device and device.shares_host_memory):
            return self._data.warnings
        height, width = self.space.frame
        millions = height * width * self.space.disparities / 1e6
        return [
            *self._data.warnings,
            f"The refinement {','.join(steps)} needs all {millions:.3g} million scores of a frame, and the latency "
            "does not include fetching them from the device. `hwprof train --with-scores` writes a network that gives "
            "them, to predict or measure. --refine median needs only the map.",
        ]

    def plot(self, architectures: Sequence[str], best: str, best_file: Path) -> list[Path]:
        operations_path = best_file.with_name("operations.png")
        plot_operations(_operation_counts(architectures), _operation_counts([best]), operations_path)

        architecture_path = best_file.with_name("architecture.png")
        genotype = Genotype.parse(best)
        title = f"One of the two towers, on a patch of {genotype.patch}×{genotype.patch} pixels"
        plot_architecture(tower_graph(genotype), title, architecture_path)

        disparity_path = best_file.with_name("disparity.png")
        pair = self._data.held_out[0]
        if pair.truth.size > _MOST_PICTURED_PIXELS:
            pair = self._data.held_out_part(_MOST_PICTURED_PIXELS)[0]
        matcher = RebuildingMatcher(_read_trial(best_file))
        plot_disparity(pair, matcher(pair).refined, disparity_path)
        return [operations_path, architecture_path, disparity_path]

    def _inheritance(self, job: Job[Genotype]) -> Inheritance:
        if job.parent is None:
            return NO_INHERITANCE
        parent = _read_trial(job.parent)
        return inherit(
            child=tower_graph(job.candidate),
            parent=tower_graph(parent.genotype),
            weights=parent.weights,
            freeze=self._freeze,
        )

    def _training_seconds(self, genotype: Genotype, updates: int) -> float:
        tower = tower_graph(genotype, self._crops.size(genotype.reach))
        tracing_s = _TRACING_S + _TRACING_PER_NODE_S * len(tower.nodes)
        activations = tower.activation_bytes / _BYTES_PER_ACTIVATION
        crop_s = tower.macs / _MACS_PER_SECOND + activations * _PER_ACTIVATION_S
        return tracing_s + updates * (_UPDATE_OVERHEAD_S + self._crops.recipe.batch * crop_s)


def _operation_counts(architectures: Iterable[str]) -> dict[str, int]:
    """Returns how often each of the space's operations occurs in these towers."""
    counts = Counter(gene for text in architectures for _, _, gene in Genotype.parse(text).active())
    return {str(gene): counts[gene] for gene in OPERATIONS}


def _read_trial(path: Path) -> StereoNetwork:
    """Reads a network that this search wrote."""
    network = read_stereo_network(open_model(path), path)
    if network is None:
        raise changed_since_search(path)
    return network
