"""What `--space` means: the task, its usual strategy, and the options that it takes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hwprof.data.workdir import PathLike
from hwprof.errors import InputError
from hwprof.nas.keras.backend import choose_backend
from hwprof.nas.tasks.base import Task
from hwprof.nas.tasks.custom.loading import load_space
from hwprof.nas.tasks.custom.space import SearchSpace
from hwprof.nas.tasks.custom.task import CustomTask
from hwprof.nas.tasks.stereo.refinement.steps import DEFAULT, Refinement
from hwprof.zoo.rcnet.space import SPACES as RCNET_SPACES

_OF_CLASSIFIERS = ("data", "frame", "form", "updates", "from_scratch")


@dataclass(frozen=True)
class TaskOptions:
    data: PathLike | None
    frame: tuple[int, int] | None
    form: str | None
    updates: int | None
    freeze: bool
    from_scratch: bool
    refine: str | None
    disparities: int | None
    patch: int | None
    frames: Sequence[str]
    held_out: Sequence[str]
    disparity_scale: float | None


class TaskKind(NamedTuple):
    """`load` reads the data, so it comes after every quick check."""

    name: str
    strategy: str
    load: Callable[[], Task[Any]]
    # Whether FastStereoNet's strategies minimise latency over accuracy when no limit is given.
    weighs_latency: bool = False
    # Advice that completes "Raise the limit, or …", "Try another device, or …" and "…, add workers, or …".
    cure_too_large: str = "add smaller choices"
    cure_refused: str = "change the space"
    cure_too_long: str = "search less"


def choose_task(space: str | SearchSpace, options: TaskOptions, seed: int) -> TaskKind:
    if options.updates is not None and options.updates < 1:
        raise InputError("--updates is the length of each candidate's training, and must be at least 1.")
    if isinstance(space, SearchSpace) or ".py" in str(space).lower():
        refuse_options(vars(options), (), "a space of your own")
        own = space if isinstance(space, SearchSpace) else load_space(str(space))
        return TaskKind("own", "guided", partial(CustomTask, own, seed))
    if (name := str(space).lower()) == "stereo":
        refuse_options(vars(options), vars(options).keys() - {"form"}, "a stereo network")
        if options.data is not None and Path(options.data).is_file():
            raise InputError(
                f"{options.data} is not a folder. Give a folder of stereo pairs, or for labelled images add "
                "--space rcnet-small."
            )
        refinement = Refinement.parse(DEFAULT if options.refine is None else options.refine)
        choose_backend()
        return TaskKind(
            name,
            "lahc+sa+tl",
            partial(_stereo, options, refinement, seed),
            weighs_latency=True,
            cure_too_large="lower --frame or --disparities",
            cure_refused="lower --frame or --disparities",
        )
    if name in RCNET_SPACES:
        refuse_options(vars(options), _OF_CLASSIFIERS, "a classifier")
        choose_backend()
        return TaskKind(
            name,
            "rcas",
            partial(_classification, name, options, seed),
            cure_too_large="lower --frame",
            cure_refused="lower --frame",
            cure_too_long="search rcnet-small" if name == "rcnet" else "search less",
        )
    known = ", ".join(["stereo", *RCNET_SPACES])
    raise InputError(f"Unknown space {space!r}. Choose --space from {known}, or give your own as FILE.py:NAME.")


def can_be_trained(space: str) -> bool:
    """Whether `hwprof train` takes the networks of a search's `space`."""
    return space != "own"


def space_title(space: str) -> str:
    """What a report calls a search's `space`."""
    return "your own space" if space == "own" else space


def refuse_options(options: Mapping[str, Any], taken: Collection[str], whom: str) -> None:
    for name, value in options.items():
        if name not in taken and value is not False and value not in (None, (), []):
            raise InputError(f"--{name.replace('_', '-')} does not apply to {whom}. Leave it out.")


def _stereo(options: TaskOptions, refinement: Refinement, seed: int) -> Task[Any]:
    from hwprof.nas.tasks.stereo.dataset import load_dataset
    from hwprof.nas.tasks.stereo.task import StereoTask

    dataset = load_dataset(options.data, options.frames, options.held_out, options.disparity_scale, options.disparities)
    return StereoTask(dataset, options.frame, options.patch, refinement, options.freeze, seed)


def _classification(name: str, options: TaskOptions, seed: int) -> Task[Any]:
    from hwprof.data.labelled_images.reading import read_images
    from hwprof.nas.tasks.classification.task import ClassificationTask

    return ClassificationTask(name, read_images(options.data, options.frame), options.form, seed)
