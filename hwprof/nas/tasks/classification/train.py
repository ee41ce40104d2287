"""Fully trains a classifier."""

from dataclasses import dataclass
from pathlib import Path

from hwprof.data.labelled_images.images import Frame, Images, Labelled
from hwprof.data.labelled_images.reading import read_images
from hwprof.data.workdir import PathLike
from hwprof.errors import InputError
from hwprof.graph.loader import MODEL_SUFFIXES, open_model
from hwprof.nas.keras.backend import choose_backend, training_hardware
from hwprof.nas.keras.checkpoints import CheckpointedTraining, TrainingPlan
from hwprof.nas.keras.schedules import choose_recipe
from hwprof.nas.tasks.classification.model import Classifier, read_classifier
from hwprof.nas.tasks.classification.recipes import RECIPES
from hwprof.nas.tasks.classification.scoring import compute_accuracy, overlap_warnings, scoring_seconds_per_image
from hwprof.nas.tasks.printed_summary import Summary, training_line
from hwprof.zoo.named import named_architecture
from hwprof.zoo.rcnet.network import Architecture, rcnet_graph

# Scoring gets about this share of the budget at most.
_SCORING_BUDGET_SHARE = 0.1


@dataclass(frozen=True)
class ClassifierTrainingResult:
    """What `train` returns for a classifier.

    Attributes:
        onnx: The path of the written network.
        architecture: The network as text.
        accuracy: The share of the scored images that it classifies correctly, from 0 to 1.
        images: The number of images scored. A short budget scores only a sample of those that there are.
        scored_on: Which of the data's they were: "test images" or "held-out images".
        classes: The names of the classes, in the order of the network's output.
        updates: The number of batches that it has trained on.
        resumed: How many of those a checkpoint held.
        hardware: Where it trained, like "CPU (tensorflow)".
        warnings: What may make the network worse, or its accuracy misleading.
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

    def summary(self) -> Summary:
        """Returns what `hwprof train` prints."""
        return [
            training_line(self.architecture, self.hardware, updates=self.updates, resumed=self.resumed),
            f"Accuracy: {self.accuracy:.1%} on {self.images} {self.scored_on}, of {len(self.classes)} classes.",
            f"Wrote {self.onnx}.",
        ]


def find_classifier(architecture: PathLike) -> Architecture | Classifier | None:
    """Returns the classifier in one of hwprof's files, or the architecture that a name or text gives, or else None."""
    path = Path(architecture)
    if path.suffix.lower() in MODEL_SUFFIXES:
        return read_classifier(open_model(path), path)
    return named_architecture(path)


def require_two_classes(data: Labelled) -> None:
    """Refuses data whose training images are all of one class."""
    if len(set(data.training.labels.tolist())) < 2:
        raise InputError("The images are all of one class. Give --data the folder that holds a folder for each class.")


def train_classifier(
    source: PathLike, data: PathLike | None, plan: TrainingPlan, *, frame: Frame | None
) -> ClassifierTrainingResult:
    """Trains, saves and scores what `find_classifier` finds for `source`. A file brings its weights and its frame."""
    architecture, earlier = _read_architecture(source)
    recipe = choose_recipe(plan.recipe, RECIPES)
    choose_backend()
    plan.progress(0, "reading the images")
    labelled = read_images(data, frame or (earlier.frame if earlier else None))
    require_two_classes(labelled)
    images, held_out = (labelled.training, labelled.test) if labelled.test else labelled.training.split()
    classes = list(labelled.classes)
    inherited = earlier.weights_for(architecture, classes) if earlier else {}
    settings = {"--data": f"the images with checksum {images.checksum}"}
    training = CheckpointedTraining(plan, str(architecture), first_weights=inherited, settings=settings)

    # Loading Keras takes seconds, so it comes after every check.
    from hwprof.nas.tasks.classification.learner import ClassifierLearner

    image_s = scoring_seconds_per_image(rcnet_graph(architecture, images.frame, len(classes)))
    scored = _sample_to_score(held_out, image_s, allowed_s=_SCORING_BUDGET_SHARE * plan.clock.seconds)
    learner = ClassifierLearner(
        architecture, images, class_count=len(classes), recipe=recipe, seed=plan.seed, inherited=inherited
    )
    training.run(learner, reserve_s=image_s * len(scored))
    trained_on = earlier.trained_on | images.stored_checksums if earlier else images.stored_checksums
    model = Classifier(
        architecture=architecture, classes=classes, frame=images.frame, weights=learner.weights(), trained_on=trained_on
    ).to_onnx()
    plan.save(model)
    training.delete_checkpoint()

    plan.progress(1, "scoring")
    hardware, hardware_warnings = training_hardware()
    return ClassifierTrainingResult(
        onnx=str(plan.out),
        architecture=str(architecture),
        accuracy=compute_accuracy(model, scored),
        images=len(scored),
        scored_on="test images" if labelled.test else "held-out images",
        classes=classes,
        updates=learner.updates,
        resumed=training.resumed_updates,
        hardware=hardware,
        warnings=[
            *labelled.warnings,
            *hardware_warnings,
            *_leakage_warnings(labelled, scored, trained_on),
            *plan.few_updates_warnings(learner.updates),
        ],
    )


def _read_architecture(source: PathLike) -> tuple[Architecture, Classifier | None]:
    """Returns the architecture to train, and the trained classifier if `source` is a file."""
    found = find_classifier(source)
    assert found is not None, "The registry gives this task only what it owns."
    return (found.architecture, found) if isinstance(found, Classifier) else (found, None)


def _sample_to_score(images: Images, image_s: float, allowed_s: float) -> Images:
    """Returns about as many images as can be scored in time. They are evenly spread, since a folder's come by class."""
    step = max(round(len(images) * image_s / allowed_s), 1)
    return images[::step]


def _leakage_warnings(data: Labelled, scored: Images, trained_on: frozenset[str]) -> list[str]:
    if not data.test and data.training.checksum in trained_on:
        return ["The network has trained on the held-out images before, so this accuracy flatters it."]
    return overlap_warnings(scored, trained_on)
