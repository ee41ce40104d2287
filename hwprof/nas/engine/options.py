"""A search's options, with their defaults filled in, and the checks of them that need no data."""

from dataclasses import dataclass

from hwprof.cores import usable_cores
from hwprof.data.workdir import PathLike
from hwprof.errors import InputError
from hwprof.extras import require_extra
from hwprof.nas.engine.stages import SearchStages
from hwprof.nas.limits import Limits
from hwprof.nas.objectives import ERROR, LATENCY
from hwprof.nas.strategies import SCENARIOS
from hwprof.nas.tasks.description import TaskKind

_MOST_WORKERS = 1024


@dataclass(frozen=True)
class SearchOptions:
    """The checked options of a search. Fields that are named like an argument of `search` mean the same.

    Attributes:
        transfers: Whether a candidate inherits its parent's weights.
        workers: The most trainings at once, as `count_workers` gives it.
    """

    task_kind: TaskKind
    stages: SearchStages
    limits: Limits
    updates: int | None
    from_scratch: bool
    transfers: bool
    workers: int | None
    scheduler: str | None
    run: str | None
    device: PathLike | None
    host: str | None
    env: str | None

    @property
    def speed_up(self) -> int:
        """How many times as many candidates as one process the workers are expected to train.

        Workers that share this machine's cores train no more in all than one does.
        """
        return (self.workers or 1) if self.scheduler else 1


def choose_stages(
    task_kind: TaskKind,
    limits: Limits,
    *,
    strategy: str | None,
    energy: str | None,
    seconds: float,
    steps: int | None,
    seed: int,
) -> SearchStages:
    """Returns the stages of a search, with the task's usual strategy and energy where none is given."""
    strategy = (strategy or task_kind.strategy).lower()
    if not energy:
        weighs_latency = task_kind.weighs_latency and strategy in SCENARIOS and not limits.given
        energy = LATENCY if weighs_latency else ERROR
    return SearchStages(strategy=strategy, energy=energy.lower(), seconds=seconds, steps=steps, seed=seed)


def transfers_weights(stages: SearchStages, *, from_scratch: bool, freeze: bool) -> bool:
    """Returns whether candidates inherit weights, and refuses `freeze` if they do not."""
    transfers = stages.method.transfers and not from_scratch
    if freeze and not transfers:
        raise InputError("--freeze needs inherited weights. Choose a --strategy with +tl, like lahc+sa+tl.")
    return transfers


def count_workers(workers: int | None, scheduler: str | None) -> int | None:
    """Returns how many Dask workers train at once.

    None means all that the scheduler has or, without a scheduler, that this process trains the candidates itself.
    """
    if workers is not None and not 0 <= workers <= _MOST_WORKERS:
        raise InputError(f"--workers must be from 1 to {_MOST_WORKERS}, or 0 for one on each core.")
    if workers == 0:
        workers = None if scheduler else usable_cores()
    if scheduler or (workers or 1) > 1:
        require_extra("cluster", "distributed")
        return workers
    return None
