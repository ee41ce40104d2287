"""The stereo task's entry in the registry."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hwprof.data.workdir import PathLike
from hwprof.errors import InputError
from hwprof.nas.keras.backend import choose_backend
from hwprof.nas.results.result import Network
from hwprof.nas.tasks.base import Task
from hwprof.nas.tasks.description import EvaluationRequest, TaskDescription, TaskKind, TaskOptions
from hwprof.nas.tasks.stereo.refinement.steps import DEFAULT_REFINEMENT, Refinement
from hwprof.units import milliseconds

if TYPE_CHECKING:
    from hwprof.nas.keras.checkpoints import TrainingPlan

_SPACE_NAME = "stereo"


class StereoDescription(TaskDescription):
    """Searches, trains and evaluates stereo networks.

    It claims no architecture or model. As the registry's default, it gets all that no other task claims.
    """

    subject = "a stereo network"
    spaces = (_SPACE_NAME,)
    search_options = (
        "data",
        "frame",
        "updates",
        "freeze",
        "from_scratch",
        "refine",
        "disparities",
        "patch",
        "frames",
        "held_out",
        "disparity_scale",
    )
    train_options = ("refine", "with_scores", "frame", "disparities", "frames", "held_out", "disparity_scale")
    evaluate_options = ("frames", "refine", "disparities", "disparity_scale", "pictures")

    def network_cells(self, network: Network, times: dict[str, str]) -> dict[str, str]:
        return {"refined D1": f"{1 - network.accuracy:.2%}", "raw D1": f"{network.details['d1_raw']:.1f}%"} | times

    def winner_notes(self, winner: Network) -> list[str]:
        if not (refinement_ms := winner.details.get("refinement_ms")):
            return []
        return [
            f"Refinement is not in these latencies. It took {milliseconds(refinement_ms)} ms on this machine's CPU."
        ]

    def prepare_search(self, space: object, options: TaskOptions, seed: int) -> TaskKind:
        if options.data is not None and Path(options.data).is_file():
            raise InputError(
                f"{options.data} is not a folder. Give a folder of stereo pairs, or for labelled images add "
                "--space rcnet-small."
            )
        refinement = Refinement.parse(DEFAULT_REFINEMENT if options.refine is None else options.refine)
        choose_backend()
        return TaskKind(
            name=_SPACE_NAME,
            strategy="lahc+sa+tl",
            load=partial(_load_task, options, refinement, seed),
            weighs_latency=True,
            cure_too_large="lower --frame or --disparities",
            cure_refused="lower --frame or --disparities",
        )

    def train(self, architecture: PathLike, data: PathLike | None, plan: "TrainingPlan", **options: Any) -> Any:
        from hwprof.nas.tasks.stereo.train import train_stereo

        return train_stereo(architecture, data, plan, **options)

    def evaluate(self, request: EvaluationRequest, **options: Any) -> Any:
        from hwprof.nas.tasks.stereo.evaluate import evaluate_stereo

        return evaluate_stereo(request, **options)


def _load_task(options: TaskOptions, refinement: Refinement, seed: int) -> Task[Any]:
    from hwprof.nas.tasks.stereo.dataset import load_dataset
    from hwprof.nas.tasks.stereo.task import StereoTask

    dataset = load_dataset(
        options.data,
        frames=options.frames,
        held_out=options.held_out,
        disparity_scale=options.disparity_scale,
        disparities=options.disparities,
    )
    return StereoTask(
        dataset, frame=options.frame, patch=options.patch, refinement=refinement, freeze=options.freeze, seed=seed
    )


STEREO = StereoDescription()
