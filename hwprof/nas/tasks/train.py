"""`train`: fully trains a stereo network or a classifier."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hwprof.budget import Budget, Progress, no_progress, seconds_allowed
from hwprof.data.outputs import Outputs
from hwprof.data.workdir import PathLike, Workdir
from hwprof.graph.loader import model_files
from hwprof.nas.keras.checkpoints import Plan
from hwprof.nas.tasks.classification.train import TrainedClassifier, find_classifier, train_classifier
from hwprof.nas.tasks.registry import refuse_options
from hwprof.nas.tasks.stereo.train import Trained, train_stereo


def train(
    architecture: PathLike,
    data: PathLike | None = None,
    *,
    out: PathLike,
    budget: str | float | None = None,
    updates: int | None = None,
    recipe: str = "fast",
    refine: str | None = None,
    with_scores: bool = False,
    frame: tuple[int, int] | None = None,
    disparities: int | None = None,
    frames: Sequence[str] = (),
    held_out: Sequence[str] = (),
    disparity_scale: float | None = None,
    seed: int = 0,
    overwrite: bool = False,
    workdir: PathLike | None = None,
    progress: Progress = no_progress,
) -> Trained | TrainedClassifier:
    """Trains for `updates` or for `budget`, which is five minutes if neither is given.

    `architecture` is a name, a network written as text, or one of our ONNX files, which brings its weights and its
    settings. A training that was stopped goes on from its checkpoint beside `out`.
    """
    outputs = Outputs("trained network", [*model_files(Path(architecture)), data], Workdir(workdir), overwrite)
    plan = Plan(Path(out), outputs, Budget(seconds_allowed(budget, updates)), updates, recipe.lower(), seed, progress)
    outputs.check(out)
    stereo: dict[str, Any] = {
        "refine": refine, "with_scores": with_scores, "disparities": disparities, "frames": frames,
        "held_out": held_out, "disparity_scale": disparity_scale,
    }  # fmt: skip
    if classifier := find_classifier(architecture):
        refuse_options(stereo, (), "a classifier")
        return train_classifier(classifier, data, frame, plan)
    return train_stereo(architecture, data, frame, plan, **stereo)
