"""`evaluate`: scores a stereo network or a classifier."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hwprof.budget import Progress, no_progress
from hwprof.data.workdir import PathLike, Workdir
from hwprof.graph.loader import open_model
from hwprof.nas.tasks.classification.evaluate import ClassifierEvaluation, evaluate_classifier, is_classifier
from hwprof.nas.tasks.registry import refuse_options
from hwprof.nas.tasks.stereo.evaluate import Evaluation, evaluate_stereo


def evaluate(
    model: PathLike,
    data: PathLike | None = None,
    *,
    frames: Sequence[str] = (),
    refine: str | None = None,
    disparities: int | None = None,
    disparity_scale: float | None = None,
    pictures: PathLike | None = None,
    scaling: str | None = None,
    overwrite: bool = False,
    workdir: PathLike | None = None,
    progress: Progress = no_progress,
) -> Evaluation | ClassifierEvaluation:
    """Scores a classifier on the data's test images, or a stereo network on the named frames of a folder, or on all.

    `pictures` is a folder for a picture of each frame. `scaling` names the input of a classifier from elsewhere.
    """
    stereo: dict[str, Any] = {
        "frames": frames, "refine": refine, "disparities": disparities, "disparity_scale": disparity_scale,
        "pictures": pictures,
    }  # fmt: skip
    if is_classifier(opened := open_model(Path(model))):
        refuse_options(stereo, (), "a classifier")
        return evaluate_classifier(opened, Path(model), data, scaling, progress)
    refuse_options({"scaling": scaling}, (), "a stereo network")
    return evaluate_stereo(model, data, progress, **stereo, overwrite=overwrite, workdir=Workdir(workdir))
