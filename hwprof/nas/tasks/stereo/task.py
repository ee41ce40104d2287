"""The stereo task of a search: trains a candidate, scores it on held-out data and saves it."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hwprof.cores import working_threads
from hwprof.graph.sizes import format_sizes
from hwprof.nas.keras.backend import choose_backend
from hwprof.nas.keras.inheritance import NO_INHERITANCE, Inheritance, inherit
from hwprof.nas.tasks.base import Job, Score, Task
from hwprof.nas.tasks.stereo.crops import CropSampler, crop_size
from hwprof.nas.tasks.stereo.dataset import StereoDataset
from hwprof.nas.tasks.stereo.deployment import StereoDeployment
from hwprof.nas.tasks.stereo.matching.matcher import score_network, scoring_matcher, scoring_seconds_per_pixel
from hwprof.nas.tasks.stereo.matching.runtimes import Runtime
from hwprof.nas.tasks.stereo.model import StereoNetwork, read_trial
from hwprof.nas.tasks.stereo.recipes import FAST
from hwprof.plots.architecture import plot_architecture
from hwprof.plots.disparity import plot_disparity
from hwprof.plots.search import plot_operations
from hwprof.predictors.model.latency import LatencyModel
from hwprof.zoo.stereo.genotype import Genotype
from hwprof.zoo.stereo.network import tower_graph
from hwprof.zoo.stereo.real_time_space import RealTimeSpace
from hwprof.zoo.stereo.refinement import DEFAULT_REFINEMENT
from hwprof.zoo.stereo.space import StereoSpace

# The setting that only the journals of the real-time space have.
REAL_TIME_SETTING = "the real-time space"
# With this many, scoring a candidate takes about a fifth as long as training it.
_SCORED_PIXELS_PER_UPDATE = 25_000
# The picture of the winner's disparity map shows at most about this many pixels.
_MOST_PICTURED_PIXELS = 1_000_000

# Rough costs of training on two CPU cores. A search corrects them by the times that it sees.
_TRACING_S = 0.6
_TRACING_PER_NODE_S = 0.05
_UPDATE_OVERHEAD_S = 0.01
_MACS_PER_SECOND = 2e10
_PER_ACTIVATION_S = 5e-9
_BYTES_PER_ACTIVATION = 4


class StereoTask(Task[Genotype]):
    """The task of both spaces of stereo networks. A candidate's accuracy is 1 − refined D1 / 100."""

    error_label = "refined D1 on held-out data (%)"
    sampling = "--space stereo"
    space: StereoSpace

    def __init__(
        self, data: StereoDataset, space: StereoSpace, *, runtime: Runtime, patch: int | None, freeze: bool, seed: int
    ) -> None:
        self.space = space
        self._data = data
        self._runtime = runtime
        self._patch = patch
        self._freeze = freeze
        self._seed = seed
        self._crops = CropSampler(data.training, data.disparities, FAST)

    @property
    def settings(self) -> dict[str, Any]:
        is_real_time = isinstance(self.space, RealTimeSpace)
        return {
            REAL_TIME_SETTING: is_real_time or None,
            "--data": self._data.fingerprint,
            "--frame": format_sizes(self.space.frame),
            "--disparities": self.space.disparities,
            "--patch": self._patch,
            "--refine": str(self.space.refinement or ("left to the search" if is_real_time else DEFAULT_REFINEMENT)),
            "--freeze": self._freeze,
        }

    @property
    def about(self) -> dict[str, Any]:
        names = [pair.name for pair in self._data.held_out]
        return {"frame": self.space.frame, "held_out": names}

    def about_winner(self, winner: Genotype) -> dict[str, Any]:
        return {"refine": str(self.space.refinement_of(winner))}

    @property
    def warnings(self) -> list[str]:
        return self._data.warnings

    def deployment(self, latency_model: LatencyModel, identity: str, is_remote: bool) -> StereoDeployment:
        return StereoDeployment(latency_model, identity, self.space, self._data.first, is_remote)

    def train(self, job: Job[Genotype]) -> Score:
        choose_backend()
        from hwprof.nas.tasks.stereo.learner import StereoLearner

        inheritance = self._inheritance(job)
        # A finalist that goes on from its own weights needs batches that it has not seen.
        seed = self._seed + job.repeat + (job.updates if job.final and job.parent else 0)
        weights = StereoLearner(job.candidate, self._crops, seed=seed, inheritance=inheritance).train(job.updates)
        network = StereoNetwork(
            genotype=job.candidate,
            disparities=self.space.disparities,
            weights=weights,
            frame=self.space.frame,
            refinement=self.space.refinement_of(job.candidate),
            with_scores=self.space.gives_scores(job.candidate),
            trained_on=self._data.trained_on,
            searched_for=self._runtime,
        )
        network.save(job.out)
        pixels = math.inf if job.final else _SCORED_PIXELS_PER_UPDATE * job.updates
        return score_network(network, self._data.held_out_part(pixels), working_threads())

    def nominal_seconds(self, candidate: Genotype, updates: int, final: bool) -> float:
        pixels = sum(math.prod(pair.frame) for pair in self._data.held_out)
        if not final:
            pixels = min(pixels, _SCORED_PIXELS_PER_UPDATE * updates)
        pixel_s = scoring_seconds_per_pixel(candidate, self.space.disparities)
        return self._training_seconds(candidate, updates) + pixels * pixel_s

    def plot(self, architectures: Sequence[str], best: str, best_file: Path) -> list[Path]:
        operations_path = best_file.with_name("operations.png")
        plot_operations(self._operation_counts(architectures), self._operation_counts([best]), operations_path)

        architecture_path = best_file.with_name("architecture.png")
        genotype = Genotype.parse(best)
        title = f"One of the two towers, on a patch of {genotype.patch}×{genotype.patch} pixels"
        if str(genotype.preparation):
            title += f"\nafter {genotype.preparation}"
        plot_architecture(tower_graph(genotype), title, architecture_path)

        disparity_path = best_file.with_name("disparity.png")
        pair = self._data.held_out[0]
        if pair.truth.size > _MOST_PICTURED_PIXELS:
            pair = self._data.held_out_part(_MOST_PICTURED_PIXELS)[0]
        matcher = scoring_matcher(read_trial(best_file), working_threads())
        plot_disparity(pair, matcher(pair).refined, disparity_path)
        return [operations_path, architecture_path, disparity_path]

    def _inheritance(self, job: Job[Genotype]) -> Inheritance:
        if job.parent is None:
            return NO_INHERITANCE
        parent = read_trial(job.parent)
        return inherit(
            child=tower_graph(job.candidate),
            parent=tower_graph(parent.genotype),
            weights=parent.weights,
            freeze=self._freeze,
        )

    def _training_seconds(self, genotype: Genotype, updates: int) -> float:
        tower = tower_graph(genotype, crop_size(FAST, genotype, self.space.disparities))
        tracing_s = _TRACING_S + _TRACING_PER_NODE_S * len(tower.nodes)
        activations = tower.activation_bytes / _BYTES_PER_ACTIVATION
        crop_s = tower.macs / _MACS_PER_SECOND + activations * _PER_ACTIVATION_S
        return tracing_s + updates * (_UPDATE_OVERHEAD_S + self._crops.recipe.batch * crop_s)

    def _operation_counts(self, architectures: Iterable[str]) -> dict[str, int]:
        """Returns how often each of the space's operations occurs in these towers."""
        counts = Counter(gene for text in architectures for _, _, gene in Genotype.parse(text).active())
        return {str(gene): counts[gene] for gene in self.space.operations}
