"""`evaluate`: scores a model, by the task that it belongs to."""

from collections.abc import Sequence

from hwprof.budget import Progress, no_progress
from hwprof.data.workdir import PathLike, as_path
from hwprof.graph.loader import open_model
from hwprof.nas.tasks.classification.evaluate import ClassifierEvaluation
from hwprof.nas.tasks.description import EvaluationRequest
from hwprof.nas.tasks.registry import task_of_model
from hwprof.nas.tasks.stereo.evaluate import StereoEvaluation


def evaluate(
    model: PathLike,
    data: PathLike | None = None,
    *,
    frames: Sequence[str] = (),
    tune_on: Sequence[str] = (),
    refine: str | None = None,
    disparities: int | None = None,
    disparity_scale: float | None = None,
    threads: int | None = None,
    pictures: PathLike | None = None,
    plot: PathLike | None = None,
    scaling: str | None = None,
    overwrite: bool = False,
    workdir: PathLike | None = None,
    progress: Progress = no_progress,
) -> StereoEvaluation | ClassifierEvaluation:
    """Scores a classifier, or a stereo network beside OpenCV's SGBM, on this machine.

    A model that makes one row of scores from one image is taken as a classifier, and any other as a stereo network.
    A classifier is scored on the data's test images. Without any, it is scored on the images that its training held
    out, if it was trained on this data, and else on all.

    Args:
        model: An ONNX file, from hwprof or from elsewhere.
        data: For a stereo network, a folder of pairs; by default, one sample pair. For a classifier, CIFAR, an .npz
            file or a folder of class folders.
        frames: Stereo only. The names of the frames to score on. The default is all.
        tune_on: Stereo only. The names of the frames that choose OpenCV's setting. The default is up to eight that
            are not scored or, if all are, of those.
        refine: Stereo only. "none", or refinement steps with commas. The default is the one that the model was made
            for, or "median" for a model from elsewhere.
        disparities: Stereo only. The range is from 0 to one less than this. The default is the model's, or 128.
        disparity_scale: Stereo only. The stored value of one pixel in the disparity files. The default depends on
            their format.
        threads: Stereo only. The threads of the network, the refinement and OpenCV. The default is what the model was
            searched for, or else one for each core.
        pictures: Stereo only. A folder in which to draw each frame's disparity and error.
        plot: Stereo only. A PNG file in which to plot the error against the time, for the network and for OpenCV.
        scaling: Classifiers only. The input of one that hwprof did not train: "imagenet", "0..1", "-1..1", "0..255",
            "caffe", or MEAN/STD for values from 0 to 1, like "0.5/0.25".
        overwrite: Whether a picture may replace a file that is not an unedited earlier picture of `evaluate`.
        workdir: The work folder, whose stores the pictures may not lie in. The default is $HWPROF_WORKDIR, or
            ./hwprof-work.
        progress: Called with the fraction done and a line of status.

    Returns:
        The errors of a stereo network, or the accuracy of a classifier.

    Raises:
        InputError: If the model or the data cannot be used, an option does not apply to the model's task, or the
            `nas` extra is missing for a stereo network.
    """
    path = as_path(model)
    request = EvaluationRequest(
        model=open_model(path), path=path, data=data, overwrite=overwrite, workdir=workdir, progress=progress
    )
    options = {
        "frames": frames,
        "tune_on": tune_on,
        "refine": refine,
        "disparities": disparities,
        "disparity_scale": disparity_scale,
        "threads": threads,
        "pictures": pictures,
        "plot": plot,
        "scaling": scaling,
    }
    task = task_of_model(request.model)
    return task.evaluate(request, **task.take_options(options, task.evaluate_options))
