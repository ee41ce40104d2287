"""The interface of what runs training jobs, and the runner that uses this process. `cluster` has the other one."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from hwprof.nas.tasks.base import CandidateError, Job, Score, Task

_ATTEMPTS = 2


class Done(NamedTuple):
    """The outcome of a job that succeeded, with the time that it took."""

    score: Score
    seconds: float


class Failed(NamedTuple):
    """The outcome of a job that failed, with the reason."""

    problem: str


class JobRunner(Protocol):
    """Runs training jobs, perhaps several at once."""

    def width(self) -> int:
        """Returns how many jobs it can run at once, as things stand."""

    def run(self, jobs: Sequence[Job[Any]]) -> Iterator[tuple[Job[Any], Done | Failed]]:
        """Yields each job with its outcome as it ends. When the budget is spent, it may give up the rest."""


def perform(task: Task[Any], job: Job[Any]) -> Done | Failed:
    """Trains one job here. A candidate that fails is tried once more, unless it had all the time that was left."""
    for _ in range(_ATTEMPTS if math.isinf(job.seconds) else 1):
        start = time.monotonic()
        try:
            score = task.train(job)
        except CandidateError as error:
            problem = str(error)
        else:
            return Done(score, time.monotonic() - start)
    return Failed(problem)


class InProcessRunner:
    """The `JobRunner` that trains one job after another in the search's process."""

    def __init__(self, task: Task[Any]) -> None:
        self._task = task

    def width(self) -> int:
        return 1

    def run(self, jobs: Sequence[Job[Any]]) -> Iterator[tuple[Job[Any], Done | Failed]]:
        for job in jobs:
            yield job, perform(self._task, job)
