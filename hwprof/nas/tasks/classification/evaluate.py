"""A classifier's accuracy, in all and for each class."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from hwprof.budget import Progress
from hwprof.data.labelled_images.images import Images, Labelled
from hwprof.data.labelled_images.reading import read_images
from hwprof.data.workdir import PathLike
from hwprof.errors import InputError
from hwprof.nas.tasks.classification.model import described_classes
from hwprof.nas.tasks.classification.scaling import CHOICES, OWN_SCALING, parse_scaling
from hwprof.nas.tasks.classification.scoring import logits_of, overlap_warnings


@dataclass(frozen=True)
class ClassifierEvaluation:
    """Accuracies are fractions of the `images` that `scored_on` describes. `by_class` has those with any image."""

    accuracy: float
    top_5: float
    images: int
    scored_on: str
    by_class: dict[str, float]
    warnings: list[str]


def is_classifier(model: onnx.ModelProto) -> bool:
    """One image in, and one row out."""
    inputs = _inputs(model)
    return len(inputs) == 1 and (len(inputs[0]), len(model.graph.output[0].type.tensor_type.shape.dim)) == (4, 2)


def evaluate_classifier(
    model: onnx.ModelProto, path: Path, data: PathLike | None, scaling: str | None, progress: Progress
) -> ClassifierEvaluation:
    described = described_classes(model, path)
    if scaling is None and not described:
        raise InputError(f"hwprof did not train {path}, so it needs its input's --scaling. Choose from: {CHOICES}.")
    to_input = OWN_SCALING if scaling is None else parse_scaling(scaling)
    height, width = _inputs(model)[0][2:]
    progress(0, "reading the images")
    labelled = read_images(data, (height, width) if min(height, width) > 3 else None)
    classes, trained_on = described or (list(labelled.classes), frozenset())
    images, scored_on = _unseen(labelled, trained_on)
    truth = _places(labelled.classes, classes, path)[images.labels]
    if (logits := logits_of(path, images, to_input, progress)).shape[1] != len(classes):
        raise InputError(
            f"{path} tells {logits.shape[1]} classes apart, but the data has {len(classes)}. Give its own."
        )
    ranking = np.argsort(-logits, axis=1, kind="stable")
    right, warnings = ranking[:, 0] == truth, list(labelled.warnings)
    if not described:
        warnings.append(
            f"The model's outputs were taken to be the data's classes in order: {', '.join(classes[:3])}, …"
        )
    if images.checksum in trained_on or (not labelled.test and labelled.training.checksum in trained_on):
        warnings.append("The network has trained on these images, so this flatters it. Score it on others.")
    else:
        warnings += overlap_warnings(images, trained_on)
    by_class = {classes[label]: float(right[truth == label].mean()) for label in np.unique(truth)}
    top_5 = float((ranking[:, :5] == truth[:, None]).any(axis=1).mean())
    return ClassifierEvaluation(float(right.mean()), top_5, len(images), scored_on, by_class, warnings)


def _inputs(model: onnx.ModelProto) -> list[list[int]]:
    stored = {tensor.name for tensor in model.graph.initializer}
    shapes = [value.type.tensor_type.shape for value in model.graph.input if value.name not in stored]
    return [[dim.dim_value for dim in shape.dim] for shape in shapes]


def _unseen(data: Labelled, trained_on: frozenset[str]) -> tuple[Images, str]:
    if data.test:
        return data.test, "test images"
    if trained_on and len(data.training) > len(data.classes):
        training, held_out = data.training.split()
        if training.checksum in trained_on:
            return held_out, "held-out images"
    return data.training, "images"


def _places(names: Sequence[str], classes: Sequence[str], path: Path) -> np.ndarray:
    """Where each of the data's classes is among the model's outputs. Classes without names go by their number."""
    if set(names) <= set(classes):
        return np.array([classes.index(name) for name in names])
    if all(name.isdecimal() and int(name) < len(classes) for name in names):
        return np.array(list(map(int, names)))
    strange = next(name for name in names if name not in classes)
    raise InputError(f"{path} does not know the class {strange!r}. Give data of its own classes, like {classes[0]!r}.")
