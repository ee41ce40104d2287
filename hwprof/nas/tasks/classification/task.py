"""The classification task of a search: trains a candidate, scores it on held-out images and saves it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hwprof.data.labelled_images.images import Frame, Labelled
from hwprof.errors import InputError
from hwprof.graph.loader import open_model
from hwprof.graph.onnx_io.network_file import changed_since_search, save_model
from hwprof.graph.sizes import format_sizes
from hwprof.nas.keras.backend import choose_backend
from hwprof.nas.tasks.base import Job, Score, Task
from hwprof.nas.tasks.classification.model import Classifier, read_classifier
from hwprof.nas.tasks.classification.recipes import FAST
from hwprof.nas.tasks.classification.scoring import compute_accuracy, scoring_seconds_per_image
from hwprof.nas.tasks.classification.train import require_two_classes
from hwprof.plots.search import plot_operations
from hwprof.zoo.rcnet.network import FORMS, Architecture
from hwprof.zoo.rcnet.space import SPACES, RcnetSpace

# Larger images get the `imagenet` form by default.
_LARGEST_CIFAR_SIDE = 64
# A candidate is scored on at most this many held-out images, and a finalist on all.
_MOST_SCORED_IMAGES = 1000

# Rough costs of training on two CPU cores. A search corrects them by the times that it sees.
_TRACING_S = 0.8
_TRACING_PER_NODE_S = 0.04
_UPDATE_OVERHEAD_S = 0.01
_MACS_PER_SECOND = 3e10
_PER_ACTIVATION_S = 1.5e-9
_BYTES_PER_ACTIVATION = 4


class ClassificationTask(Task[Architecture]):
    """The task of one of RCNet's spaces. It holds out some training images, and never uses the test images."""

    first_length = 4
    final_length = 4
    most_finalists = 4
    seeds = 3
    error_label = "error on held-out images (%)"
    sampling = "--space rcnet"
    space: RcnetSpace

    def __init__(self, space_name: str, data: Labelled, *, form: str | None, seed: int) -> None:
        require_two_classes(data)
        frame = data.training.frame
        positions, block_types = SPACES[space_name]
        self.space = RcnetSpace(_choose_form(form, frame), frame, len(data.classes), positions, block_types)
        self._classes = list(data.classes)
        self._seed = seed
        self._warnings = data.warnings
        self._training, self._held_out = data.training.split()
        self._checksum = self._training.checksum

    @property
    def settings(self) -> dict[str, Any]:
        data = f"{len(self._training)} images and {len(self._held_out)} held out, with checksum {self._checksum}"
        return {"--frame": format_sizes(self.space.frame), "--form": self.space.form, "--data": data}

    @property
    def about(self) -> dict[str, Any]:
        return {"frame": self.space.frame, "held_out": [f"{len(self._held_out)} of the training images"]}

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings)

    def train(self, job: Job[Architecture]) -> Score:
        choose_backend()
        from hwprof.nas.tasks.classification.learner import ClassifierLearner

        inherited = _read_trial(job.parent).weights_for(job.candidate, self._classes) if job.parent else {}
        learner = ClassifierLearner(
            job.candidate,
            self._training,
            class_count=len(self._classes),
            recipe=FAST,
            seed=self._seed + job.repeat,
            inherited=inherited,
        )
        model = Classifier(
            architecture=job.candidate,
            classes=self._classes,
            frame=self.space.frame,
            weights=learner.train(job.updates),
            trained_on=self._training.stored_checksums,
        ).to_onnx()
        save_model(model, job.out)
        return Score(compute_accuracy(model, self._held_out[: self._scored_count(job.final)]))

    def nominal_seconds(self, candidate: Architecture, updates: int, final: bool) -> float:
        graph = self.space.to_graph(candidate)
        tracing_s = _TRACING_S + _TRACING_PER_NODE_S * len(graph.nodes)
        activations = graph.activation_bytes / _BYTES_PER_ACTIVATION
        image_s = graph.macs / _MACS_PER_SECOND + activations * _PER_ACTIVATION_S
        update_s = _UPDATE_OVERHEAD_S + FAST.batch * image_s
        scoring_s = self._scored_count(final) * scoring_seconds_per_image(graph)
        return tracing_s + updates * update_s + scoring_s

    def plot(self, architectures: Sequence[str], best: str, best_file: Path) -> list[Path]:
        path = best_file.with_name("operations.png")
        plot_operations(self._type_counts(architectures), self._type_counts([best]), path)
        return [path]

    def _type_counts(self, architectures: Iterable[str]) -> dict[str, int]:
        """Returns how often each block type fills one of the space's open positions."""
        networks = map(Architecture.parse, architectures)
        counts = Counter(network.types[position] for network in networks for position in self.space.positions)
        return {f"type {block_type}": counts[block_type] for block_type in self.space.types}

    def _scored_count(self, final: bool) -> int:
        return len(self._held_out) if final else min(len(self._held_out), _MOST_SCORED_IMAGES)


def _choose_form(form: str | None, frame: Frame) -> str:
    if not form:
        return "cifar" if max(frame) <= _LARGEST_CIFAR_SIDE else "imagenet"
    form = form.lower()
    if form not in FORMS:
        raise InputError(f"Unknown form {form!r}. Choose --form from: {', '.join(FORMS)}.")
    return form


def _read_trial(path: Path) -> Classifier:
    """Reads a classifier that this search wrote."""
    classifier = read_classifier(open_model(path), path)
    if classifier is None:
        raise changed_since_search(path)
    return classifier
