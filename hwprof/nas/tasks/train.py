"""`train`: fully trains a network, by the task that it belongs to."""

from collections.abc import Sequence
from pathlib import Path

from hwprof.budget import Budget, Progress, no_progress, seconds_allowed
from hwprof.data.outputs import Outputs
from hwprof.data.workdir import PathLike, Workdir
from hwprof.graph.loader import model_files
from hwprof.nas.keras.checkpoints import TrainingPlan
from hwprof.nas.tasks.classification.train import ClassifierTrainingResult
from hwprof.nas.tasks.registry import task_of_architecture
from hwprof.nas.tasks.stereo.train import StereoTrainingResult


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
) -> StereoTrainingResult | ClassifierTrainingResult:
    """Trains a stereo network or a classifier, writes it as ONNX, and scores it. This needs the `nas` extra.

    A training that was stopped goes on from its checkpoint, `OUT.checkpoint.npz`, when it is called again.

    Args:
        architecture: A name such as "content-cnn" or "rcnet-cifar", a network written as text, or an ONNX file of
            `search` or `train`. A file brings its weights and its settings.
        data: For a stereo network, a folder of pairs; by default, one sample pair. For a classifier, CIFAR, an .npz
            file or a folder of class folders.
        out: The ONNX file to write.
        budget: The time for the whole training, in seconds or like "90s" or "2h". The time before a checkpoint counts
            against it. The default is five minutes, or no limit if `updates` is given.
        updates: The number of batches to train on. With a `budget` too, the training ends at the first of the two.
        recipe: "fast" or "paper", and for a classifier also "unmirrored".
        refine: Stereo only. The refinement to score with and to note in the file: "none", or steps with commas. The
            default is that of the given file, or "sgm,subpixel,lrcsgm".
        with_scores: Stereo only. Whether the written network gives the scores of all disparities as a second output.
            It does so anyway if the given file does.
        frame: The height and width of the written network's input. The default is the given file's, or the data's.
        disparities: Stereo only. The network's range is from 0 to one less than this. The default is the given file's,
            or 128, or 64 without `data`.
        frames: Stereo only. The names of the frames to use. The default is all.
        held_out: Stereo only. The names of the frames to score on and not train on. The default is the last ones.
        disparity_scale: Stereo only. The stored value of one pixel in the disparity files. The default depends on
            their format.
        seed: Seeds the first weights and the batches.
        overwrite: Whether `out` may replace a file that is not an unedited earlier output of `train`.
        workdir: The work folder, whose stores `out` may not lie in. The default is $HWPROF_WORKDIR, or ./hwprof-work.
        progress: Called with the fraction done and a line of status.

    Returns:
        The result of the network's task, with the file's path and its accuracy on data that this training left out.

    Raises:
        InputError: If an argument, the data or a checkpoint cannot be used, an option does not apply to the network's
            task, or the `nas` extra is missing.
        HwprofError: If the training diverges.
    """
    inputs = [*model_files(Path(architecture)), data]
    outputs = Outputs("trained network", inputs, Workdir(workdir), overwrite)
    plan = TrainingPlan(
        out=Path(out),
        outputs=outputs,
        clock=Budget(seconds_allowed(budget, updates)),
        updates=updates,
        recipe=recipe.lower(),
        seed=seed,
        progress=progress,
    )
    outputs.check(out)
    options = {
        "refine": refine,
        "with_scores": with_scores,
        "frame": frame,
        "disparities": disparities,
        "frames": frames,
        "held_out": held_out,
        "disparity_scale": disparity_scale,
    }
    task = task_of_architecture(architecture)
    return task.train(architecture, data, plan, **task.take_options(options, task.train_options))
