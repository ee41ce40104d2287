"""What a task tells the registry about itself, so that `search`, `train` and `evaluate` need not know any task.

To add a task, make a folder with a `description.py` that subclasses `TaskDescription`, and list it in `registry.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import onnx

from hwprof.budget import Progress
from hwprof.data.workdir import PathLike
from hwprof.errors import InputError
from hwprof.nas.results.result import Network
from hwprof.nas.tasks.base import Task
from hwprof.profile import Profile

if TYPE_CHECKING:
    from hwprof.nas.keras.checkpoints import TrainingPlan


@dataclass(frozen=True)
class TaskOptions:
    """The arguments of `hwprof.search` that only some tasks take."""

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
    """What a search knows of its task before any data is read.

    Attributes:
        name: The space's name in the journal and the result.
        strategy: The default strategy.
        load: Makes the task, from the device's profile and the settings of a search that is resumed. It reads the
            data, so it is called after every quick check.
        weighs_latency: Whether FastStereoNet's strategies minimise latency over accuracy when no limit is given.
        cure_too_large: Advice that completes "Raise the limit, or …".
        cure_refused: Advice that completes "Try another device, or …".
        cure_too_long: Advice that completes "Raise --budget or --steps, add workers, or …".
    """

    name: str
    strategy: str
    load: Callable[[Profile, Mapping[str, Any]], Task[Any]]
    weighs_latency: bool = False
    cure_too_large: str = "add smaller choices"
    cure_refused: str = "change the space"
    cure_too_long: str = "search less"


@dataclass(frozen=True, kw_only=True)
class EvaluationRequest:
    """The arguments of `hwprof.evaluate` that every task takes. `model` is the opened file at `path`."""

    model: onnx.ModelProto
    path: Path
    data: PathLike | None
    overwrite: bool
    workdir: PathLike | None
    progress: Progress


class TaskDescription(ABC):
    """Says which spaces, architectures and models belong to a task, and runs the commands on them.

    Every search imports every description. So a description imports the rest of its folder inside its methods,
    wherever that could load Keras, OpenCV, ONNX Runtime or matplotlib.

    `train` and `evaluate` each return a dataclass, whose fields are the keys of --json. It has a list of `warnings`,
    and a method `summary` that returns a `Summary` for the command line to print.
    """

    # What messages call the task's networks, as in "--patch does not apply to a classifier".
    subject: str
    # The names of its spaces, as a search's journal and result hold them.
    spaces: tuple[str, ...]
    # Whether --space takes those names. If not, the task overrides `owns_space`.
    chosen_by_name = True
    # Whether `hwprof train` takes the networks that its searches write.
    can_be_trained = True
    # What a report calls a network's score.
    score_name = "accuracy"
    # Of each command's task-specific options, those that this task takes. Giving any other is an error.
    search_options: Collection[str] = ()
    train_options: Collection[str] = ()
    evaluate_options: Collection[str] = ()

    def owns_space(self, space: object) -> bool:
        """Returns whether the `space` that was given to `search` is one of this task's."""
        return str(space).lower() in self.spaces

    def owns_architecture(self, architecture: PathLike) -> bool:
        """Returns whether the name, text or file that was given to `train` is one of this task's networks."""
        return False

    def owns_model(self, model: onnx.ModelProto) -> bool:
        """Returns whether the model that was given to `evaluate` is one that this task can score."""
        return False

    def space_title(self, space: str) -> str:
        """Returns what a report calls one of `spaces`."""
        return space

    def network_cells(self, network: Network, times: dict[str, str]) -> dict[str, str]:
        """Returns a network's numbers in the table of a search's result, by heading, with `times` among them."""
        spread = "" if network.spread is None else f" ±{100 * network.spread:.1f}"
        costs = {"parameters": f"{network.parameters:,}", "MACs": f"{network.macs:,}"}
        return {"accuracy": f"{network.accuracy:.2%}{spread}"} | times | costs

    def winner_notes(self, winner: Network) -> list[str]:
        """Returns the lines to print below that table."""
        return []

    @abstractmethod
    def prepare_search(self, space: object, options: TaskOptions, seed: int) -> TaskKind:
        """Makes the quick checks of a search in one of this task's spaces, and returns how to go on with it."""

    def train(self, architecture: PathLike, data: PathLike | None, plan: "TrainingPlan", **options: Any) -> Any:
        """Fully trains a network of this task, and returns the result. `options` are the `train_options`."""
        raise NotImplementedError

    def evaluate(self, request: EvaluationRequest, **options: Any) -> Any:
        """Scores a model of this task, and returns the result. `options` are the `evaluate_options`."""
        raise NotImplementedError

    def take_options(self, options: Mapping[str, Any], taken: Collection[str]) -> dict[str, Any]:
        """Returns the options that are named in `taken`, and refuses the first other one that the user has set."""
        for name, value in options.items():
            if name not in taken and _is_set(value):
                raise InputError(f"--{name.replace('_', '-')} does not apply to {self.subject}. Leave it out.")
        return {name: options[name] for name in taken}


def _is_set(value: Any) -> bool:
    """An option that was left out is None, False or empty. The number 0 is set, although it equals False."""
    return value is not False and value not in (None, (), [])
