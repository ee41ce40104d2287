"""The classification task of a search: trains a candidate, scores it on held-out images and saves it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hwprof.data.labelled_images.images import Labelled
from hwprof.errors import InputError
from hwprof.graph.loader import open_model
from hwprof.graph.onnx_io.network_file import changed_since_search, save_model
from hwprof.graph.sizes import format_sizes
from hwprof.nas.keras.backend import choose_backend
from hwprof.nas.tasks.base import Job, Score, Task
from hwprof.nas.tasks.classification.model import Classifier, own_classifier
from hwprof.nas.tasks.classification.recipes import FAST
from hwprof.nas.tasks.classification.scoring import accuracy_of, seconds_an_image
from hwprof.nas.tasks.classification.train import require_classes
from hwprof.plots.search import plot_operations
from hwprof.zoo.rcnet.network import FORMS, Architecture
from hwprof.zoo.rcnet.space import SPACES, RcnetSpace

_LARGEST_CIFAR_SIDE = 64
_SCORED = 1000
# Training on two CPU cores, about. A search corrects these by what it sees.
_TRACING_S, _NODE_TRACING_S = 0.8, 0.04
_UPDATE_S, _MACS_A_SECOND, _VALUE_S = 0.01, 3e10, 1.5e-9


class ClassificationTask(Task[Architecture]):
    first_length, final_length = 4, 4
    most_finalists, seeds = 4, 3
    error_label = "error on held-out images (%)"
    sampling = "--space rcnet"
    space: RcnetSpace

    def __init__(self, name: str, data: Labelled, form: str | None, seed: int) -> None:
        require_classes(data)
        frame = data.training.frame
        form = (form or ("cifar" if max(frame) <= _LARGEST_CIFAR_SIDE else "imagenet")).lower()
        if form not in FORMS:
            raise InputError(f"Unknown form {form!r}. Choose --form from: {', '.join(FORMS)}.")
        self.space = RcnetSpace(form, frame, len(data.classes), *SPACES[name])
        self._classes, self._seed, self._warnings = list(data.classes), seed, data.warnings
        self._training, self._held_out = data.training.split()
        self._checksum = self._training.checksum

    @property
    def settings(self) -> dict[str, Any]:
        data = f"{len(self._training)} images and {len(self._held_out)} held out, with checksum {self._checksum}"
        return {"--frame": format_sizes(self.space.frame), "--form": self.space.form, "--data": data}

    @property
    def about(self) -> dict[str, Any]:
        return {"frame": self.space.frame, "held_out": [f"{len(self._held_out)} of the training images"]}

    def warnings(self, device_kind: str) -> list[str]:
        return list(self._warnings)

    def train(self, job: Job[Architecture]) -> Score:
        choose_backend()
        from hwprof.nas.tasks.classification.learner import Trainer

        inherited = _read(job.parent).weights_for(job.candidate, self._classes) if job.parent else {}
        trainer = Trainer(job.candidate, self._training, len(self._classes), FAST, self._seed + job.repeat, inherited)
        weights, seen = trainer.train(job.updates), self._training.marks
        save_model(
            model := Classifier(job.candidate, self._classes, self.space.frame, weights, seen).to_onnx(), job.out
        )
        return Score(accuracy_of(model, self._held_out[: self._scored(job.final)]))

    def nominal_seconds(self, candidate: Architecture, updates: int, final: bool) -> float:
        graph = self.space.to_graph(candidate)
        update_s = _UPDATE_S + FAST.batch * (graph.macs / _MACS_A_SECOND + graph.activation_bytes / 4 * _VALUE_S)
        scoring_s = self._scored(final) * seconds_an_image(graph)
        return _TRACING_S + _NODE_TRACING_S * len(graph.nodes) + updates * update_s + scoring_s

    def plot(self, architectures: Sequence[str], best: str, best_file: Path) -> list[Path]:
        path = best_file.with_name("operations.png")
        plot_operations(self._type_counts(architectures), self._type_counts([best]), path)
        return [path]

    def _type_counts(self, architectures: Iterable[str]) -> dict[str, int]:
        networks = map(Architecture.parse, architectures)
        counts = Counter(network.types[position] for network in networks for position in self.space.positions)
        return {f"type {choice}": counts[choice] for choice in self.space.types}

    def _scored(self, final: bool) -> int:
        return len(self._held_out) if final else min(len(self._held_out), _SCORED)


def _read(path: Path) -> Classifier:
    if classifier := own_classifier(open_model(path), path):
        return classifier
    raise changed_since_search(path)
