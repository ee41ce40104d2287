"""Fully trains a classifier."""

from dataclasses import dataclass
from pathlib import Path

from hwprof.data.labelled_images.images import Frame, Labelled
from hwprof.data.labelled_images.reading import read_images
from hwprof.data.workdir import PathLike
from hwprof.errors import InputError
from hwprof.graph.loader import MODEL_SUFFIXES, open_model
from hwprof.nas.keras.backend import choose_backend, training_hardware
from hwprof.nas.keras.checkpoints import Checkpoints, Plan
from hwprof.nas.keras.schedules import choose_recipe
from hwprof.nas.tasks.classification.model import Classifier, own_classifier
from hwprof.nas.tasks.classification.recipes import RECIPES
from hwprof.nas.tasks.classification.scoring import accuracy_of, overlap_warnings, seconds_an_image
from hwprof.zoo.named import named_architecture
from hwprof.zoo.rcnet.network import Architecture, rcnet_graph

_SCORING_SHARE = 0.1


@dataclass(frozen=True)
class TrainedClassifier:
    """`accuracy` is a fraction of the `images` that `scored_on` describes.

    `resumed` counts those of the `updates` that a checkpoint held.
    """

    onnx: str
    architecture: str
    accuracy: float
    images: int
    scored_on: str
    classes: list[str]
    updates: int
    resumed: int
    hardware: str
    warnings: list[str]


def find_classifier(architecture: PathLike) -> Architecture | Classifier | None:
    path = Path(architecture)
    if path.suffix.lower() in MODEL_SUFFIXES:
        return own_classifier(open_model(path), path)
    return named_architecture(path)


def require_classes(data: Labelled) -> None:
    if len(set(data.training.labels.tolist())) < 2:
        raise InputError("The images are all of one class. Give --data the folder that holds a folder for each class.")


def train_classifier(
    start: Architecture | Classifier, data: PathLike | None, frame: Frame | None, plan: Plan
) -> TrainedClassifier:
    recipe, earlier = choose_recipe(plan.recipe, RECIPES), start if isinstance(start, Classifier) else None
    architecture = start.architecture if isinstance(start, Classifier) else start
    choose_backend()
    plan.progress(0, "reading the images")
    require_classes(labelled := read_images(data, frame or (earlier.frame if earlier else None)))
    images, scored = (labelled.training, labelled.test) if labelled.test else labelled.training.split()
    classes, checksum = list(labelled.classes), images.checksum
    weights = earlier.weights_for(architecture, classes) if earlier else {}
    checkpoints = Checkpoints(plan, str(architecture), weights, {"--data": f"the images with checksum {checksum}"})

    from hwprof.nas.tasks.classification.learner import Trainer

    image_s = seconds_an_image(rcnet_graph(architecture, images.frame, len(classes)))
    # An even spread, since a folder's images come class by class.
    scored = scored[:: max(round(len(scored) * image_s / (_SCORING_SHARE * plan.clock.seconds)), 1)]
    trainer = Trainer(architecture, images, len(classes), recipe, plan.seed, weights)
    resumed = checkpoints.run(trainer, image_s * len(scored))
    seen = (earlier.trained_on if earlier else frozenset()) | images.marks
    plan.save(model := Classifier(architecture, classes, images.frame, trainer.weights(), seen).to_onnx())
    checkpoints.discard()
    plan.progress(1, "scoring")
    hardware, warnings = training_hardware()
    if not labelled.test and labelled.training.checksum in seen:
        warnings.append("The network has trained on the held-out images before, so this accuracy flatters it.")
    else:
        warnings += overlap_warnings(scored, seen)
    return TrainedClassifier(
        onnx=str(plan.out),
        architecture=str(architecture),
        accuracy=accuracy_of(model, scored),
        images=len(scored),
        scored_on="test images" if labelled.test else "held-out images",
        classes=classes,
        updates=trainer.updates,
        resumed=resumed,
        hardware=hardware,
        warnings=[*labelled.warnings, *warnings, *plan.haste_warnings(trainer.updates)],
    )
