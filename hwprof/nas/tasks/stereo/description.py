"""The stereo task's entry in the registry."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hwprof.data.workdir import PathLike
from hwprof.errors import InputError
from hwprof.extras import require_extra
from hwprof.nas.keras.backend import choose_backend
from hwprof.nas.results.result import Network
from hwprof.nas.tasks.base import Task
from hwprof.nas.tasks.description import EvaluationRequest, TaskDescription, TaskKind, TaskOptions
from hwprof.profile import Profile
from hwprof.zoo.stereo.refinement import Refinement

if TYPE_CHECKING:
    from hwprof.nas.keras.checkpoints import TrainingPlan

_SPACE_NAME = "stereo"
_PAPER_SPACE_NAME = "stereo-paper"


class StereoDescription(TaskDescription):
    """Searches, trains and evaluates stereo networks.

    It claims no architecture or model. As the registry's default, it gets all that no other task claims.
    """

    subject = "a stereo network"
    spaces = (_SPACE_NAME, _PAPER_SPACE_NAME)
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
    evaluate_options = ("frames", "tune_on", "refine", "disparities", "disparity_scale", "threads", "pictures", "plot")

    def network_cells(self, network: Network, times: dict[str, str]) -> dict[str, str]:
        return {"refined D1": f"{1 - network.accuracy:.2%}", "raw D1": f"{network.details['d1_raw']:.1f}%"} | times

    def winner_notes(self, winner: Network) -> list[str]:
        return ["A latency covers everything from two images to the refined map."]

    def prepare_search(self, space: object, options: TaskOptions, seed: int) -> TaskKind:
        if options.data is not None and Path(options.data).is_file():
            raise InputError(
                f"{options.data} is not a folder. Give a folder of stereo pairs, or for labelled images add "
                "--space rcnet-small."
            )
        refinement = None if options.refine is None else Refinement.parse(options.refine)
        choose_backend()
        require_extra("nas", "numba")
        name = str(space).lower()
        is_papers = name == _PAPER_SPACE_NAME or options.patch is not None
        return TaskKind(
            name=name,
            strategy="lahc+sa+tl" if is_papers or options.freeze else "halving",
            load=partial(_load_task, options, refinement, is_papers, seed),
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


def _load_task(
    options: TaskOptions,
    refinement: Refinement | None,
    is_papers: bool,
    seed: int,
    profile: Profile,
    resumed: Mapping[str, Any],
) -> Task[Any]:
    from hwprof.nas.tasks.stereo.dataset import load_dataset
    from hwprof.nas.tasks.stereo.matching.runtimes import Runtime
    from hwprof.nas.tasks.stereo.task import REAL_TIME_SETTING, StereoTask
    from hwprof.zoo.stereo.paper_space import PaperSpace
    from hwprof.zoo.stereo.real_time_space import RealTimeSpace

    dataset = load_dataset(
        options.data,
        frames=options.frames,
        held_out=options.held_out,
        disparity_scale=options.disparity_scale,
        disparities=options.disparities,
    )
    runtime = Runtime.of(profile)
    if resumed and not resumed.get(REAL_TIME_SETTING):
        is_papers = True  # The journals of version 0.1 call the paper's space "stereo".
    make_space = partial(PaperSpace, patch=options.patch) if is_papers else RealTimeSpace
    space = make_space(
        frame=options.frame or dataset.first.frame,
        disparities=dataset.disparities,
        refinement=refinement,
        on_accelerator=runtime.is_accelerator,
    )
    return StereoTask(dataset, space, runtime=runtime, patch=options.patch, freeze=options.freeze, seed=seed)


STEREO = StereoDescription()
