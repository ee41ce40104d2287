"""The list of tasks, and the look-up of the one that a space, an architecture or a model belongs to."""

import onnx

from hwprof.data.workdir import PathLike
from hwprof.errors import InputError
from hwprof.nas.tasks.classification.description import CLASSIFICATION
from hwprof.nas.tasks.custom.description import CUSTOM
from hwprof.nas.tasks.description import TaskDescription, TaskKind, TaskOptions
from hwprof.nas.tasks.shrink.description import SHRINK
from hwprof.nas.tasks.stereo.description import STEREO

# They are asked in this order.
TASKS: tuple[TaskDescription, ...] = (
    CUSTOM,
    STEREO,
    CLASSIFICATION,
    SHRINK,
)
# It gets the architectures and models that no task claims, and explains what is wrong with those that it cannot use.
_DEFAULT_TASK = STEREO


def choose_task(space: object, options: TaskOptions, seed: int) -> TaskKind:
    """Checks a search's task-specific options, and returns the task of its `space`, not yet loaded."""
    if options.updates is not None and options.updates < 1:
        raise InputError("--updates is the length of each candidate's training, and must be at least 1.")
    for task in TASKS:
        if task.owns_space(space):
            task.take_options(vars(options), task.search_options)
            return task.prepare_search(space, options, seed)
    known = ", ".join(name for task in TASKS if task.chosen_by_name for name in task.spaces)
    raise InputError(f"Unknown space {space!r}. Choose --space from {known}, or give your own as FILE.py:NAME.")


def task_of_architecture(architecture: PathLike) -> TaskDescription:
    """Returns the task that trains a network, given as a name, as text or as a file."""
    return next((task for task in TASKS if task.owns_architecture(architecture)), _DEFAULT_TASK)


def task_of_model(model: onnx.ModelProto) -> TaskDescription:
    """Returns the task that evaluates a model."""
    return next((task for task in TASKS if task.owns_model(model)), _DEFAULT_TASK)


def task_of_result(space: str) -> TaskDescription:
    """Returns the task of a search, by the `space` in its journal or its result."""
    return next((task for task in TASKS if space in task.spaces), _DEFAULT_TASK)
