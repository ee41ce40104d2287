"""Evaluates a classifier: its accuracy in all, and for each class."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from hwprof.data.labelled_images.images import Frame, Images, Labelled
from hwprof.data.labelled_images.reading import read_images
from hwprof.errors import InputError
from hwprof.nas.tasks.classification.model import read_classes
from hwprof.nas.tasks.classification.scaling import HWPROF_SCALING, SCALING_CHOICES, parse_scaling
from hwprof.nas.tasks.classification.scoring import compute_logits, overlap_warnings
from hwprof.nas.tasks.description import EvaluationRequest
from hwprof.nas.tasks.printed_summary import Summary
from hwprof.tables import Table

_TOP_K = 5
_COLOUR_CHANNELS = 3


@dataclass(frozen=True)
class ClassifierEvaluation:
    """What `evaluate` returns for a classifier. Accuracies are fractions from 0 to 1.

    Attributes:
        accuracy: The share of the images whose class has the highest score.
        top_5: The share whose class is among the five highest scores.
        images: The number of images scored.
        scored_on: Which of the data's they were: "test images", "held-out images", or "images" for all.
        by_class: The accuracy for each class that has an image among them.
        warnings: What may make these figures misleading.
    """

    accuracy: float
    top_5: float
    images: int
    scored_on: str
    by_class: dict[str, float]
    warnings: list[str]

    def summary(self) -> Summary:
        """Returns what `hwprof evaluate` prints."""
        rows = [(name, f"{accuracy:.1%}") for name, accuracy in self.by_class.items()]
        top_5 = f"; top five: {self.top_5:.1%}" if len(self.by_class) > _TOP_K else ""
        return [
            Table(("class", "accuracy"), rows, align="<>"),
            f"Accuracy: {self.accuracy:.1%} on {self.images} {self.scored_on}{top_5}.",
        ]


def is_classifier(model: onnx.ModelProto) -> bool:
    """Returns whether a model takes one batch of images, and gives a row of scores for each."""
    shapes = _input_shapes(model)
    return len(shapes) == 1 and len(shapes[0]) == 4 and len(model.graph.output[0].type.tensor_type.shape.dim) == 2


def evaluate_classifier(request: EvaluationRequest, *, scaling: str | None) -> ClassifierEvaluation:
    """Scores a classifier, on images that it has not trained on where the data has such."""
    path = request.path
    stored = read_classes(request.model, path)
    if scaling is None and stored is None:
        raise InputError(
            f"hwprof did not train {path}, so it needs its input's --scaling. Choose from: {SCALING_CHOICES}."
        )
    input_scaling = HWPROF_SCALING if scaling is None else parse_scaling(scaling)
    frame = _input_frame(request.model)
    request.progress(0, "reading the images")
    data = read_images(request.data, frame)
    classes, trained_on = stored or (list(data.classes), frozenset())
    images, scored_on = _images_to_score(data, trained_on)
    truth = _output_indices(data.classes, classes, path)[images.labels]
    logits = compute_logits(path, images, input_scaling, request.progress)
    if logits.shape[1] != len(classes):
        raise InputError(
            f"{path} tells {logits.shape[1]} classes apart, but the data has {len(classes)}. "
            "Give data of the classes that it was trained on."
        )

    warnings = list(data.warnings)
    if stored is None:
        warnings.append(
            f"The model's outputs were taken to be the data's classes in order: {', '.join(classes[:3])}, …"
        )
    if images.checksum in trained_on or (not data.test and data.training.checksum in trained_on):
        warnings.append("The network has trained on these images, so this flatters it. Score it on others.")
    else:
        warnings += overlap_warnings(images, trained_on)

    ranking = np.argsort(-logits, axis=1, kind="stable")
    correct = ranking[:, 0] == truth
    in_top_5 = (ranking[:, :_TOP_K] == truth[:, None]).any(axis=1)
    return ClassifierEvaluation(
        accuracy=float(correct.mean()),
        top_5=float(in_top_5.mean()),
        images=len(images),
        scored_on=scored_on,
        by_class={classes[label]: float(correct[truth == label].mean()) for label in np.unique(truth)},
        warnings=warnings,
    )


def _input_shapes(model: onnx.ModelProto) -> list[list[int]]:
    """Returns the shapes of the inputs that are not weights, with 0 for a dynamic size."""
    weights = {tensor.name for tensor in model.graph.initializer}
    shapes = [value.type.tensor_type.shape for value in model.graph.input if value.name not in weights]
    return [[dim.dim_value for dim in shape.dim] for shape in shapes]


def _input_frame(model: onnx.ModelProto) -> Frame | None:
    """Returns the input's height and width, or None if one is dynamic, or is so small that it must be the channels."""
    _, _, height, width = _input_shapes(model)[0]
    return (height, width) if min(height, width) > _COLOUR_CHANNELS else None


def _images_to_score(data: Labelled, trained_on: frozenset[str]) -> tuple[Images, str]:
    """Returns the test images, or else those that the network's training held out, or else all; and which they are."""
    if data.test:
        return data.test, "test images"
    if trained_on and len(data.training) > len(data.classes):
        training, held_out = data.training.split()
        if training.checksum in trained_on:
            return held_out, "held-out images"
    return data.training, "images"


def _output_indices(data_classes: Sequence[str], model_classes: Sequence[str], path: Path) -> np.ndarray:
    """Returns the index of each of the data's classes in the model's output. Those without names go by their number."""
    if set(data_classes) <= set(model_classes):
        return np.array([model_classes.index(name) for name in data_classes])
    if all(name.isdecimal() and int(name) < len(model_classes) for name in data_classes):
        return np.array([int(name) for name in data_classes])
    unknown = next(name for name in data_classes if name not in model_classes)
    raise InputError(
        f"{path} does not know the class {unknown!r}. Give data of its own classes, like {model_classes[0]!r}."
    )
