"""The classification task's entry in the registry."""

from typing import TYPE_CHECKING, Any

import onnx

from hwprof.data.workdir import PathLike
from hwprof.nas.keras.backend import choose_backend
from hwprof.nas.tasks.base import Task
from hwprof.nas.tasks.description import EvaluationRequest, TaskDescription, TaskKind, TaskOptions
from hwprof.zoo.rcnet.space import SPACES

if TYPE_CHECKING:
    from hwprof.nas.keras.checkpoints import TrainingPlan


class ClassificationDescription(TaskDescription):
    """Searches and trains RCNets, and evaluates any model that makes one row of scores from one image."""

    subject = "a classifier"
    spaces = tuple(SPACES)
    search_options = ("data", "frame", "form", "updates", "from_scratch")
    train_options = ("frame",)
    evaluate_options = ("scaling",)

    def owns_architecture(self, architecture: PathLike) -> bool:
        from hwprof.nas.tasks.classification.train import find_classifier

        return find_classifier(architecture) is not None

    def owns_model(self, model: onnx.ModelProto) -> bool:
        from hwprof.nas.tasks.classification.evaluate import is_classifier

        return is_classifier(model)

    def prepare_search(self, space: object, options: TaskOptions, seed: int) -> TaskKind:
        choose_backend()
        name = str(space).lower()
        return TaskKind(
            name=name,
            strategy="rcas",
            load=lambda profile, resumed: _load_task(name, options, seed),
            cure_too_large="lower --frame",
            cure_refused="lower --frame",
            cure_too_long="search rcnet-small" if name == "rcnet" else "search less",
        )

    def train(self, architecture: PathLike, data: PathLike | None, plan: "TrainingPlan", **options: Any) -> Any:
        from hwprof.nas.tasks.classification.train import train_classifier

        return train_classifier(architecture, data, plan, **options)

    def evaluate(self, request: EvaluationRequest, **options: Any) -> Any:
        from hwprof.nas.tasks.classification.evaluate import evaluate_classifier

        return evaluate_classifier(request, **options)


def _load_task(space_name: str, options: TaskOptions, seed: int) -> Task[Any]:
    from hwprof.data.labelled_images.reading import read_images
    from hwprof.nas.tasks.classification.task import ClassificationTask

    return ClassificationTask(space_name, read_images(options.data, options.frame), form=options.form, seed=seed)


CLASSIFICATION = ClassificationDescription()
