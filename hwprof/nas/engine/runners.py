"""Runs trainings: here, or through `cluster` on Dask's workers."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from hwprof.nas.tasks.base import CandidateError, Job, Score, Task

_ATTEMPTS = 2


class Done(NamedTuple):
    score: Score
    seconds: float


class Failed(NamedTuple):
    problem: str


class JobRunner(Protocol):
    def width(self) -> int:
        """How many jobs it can run at once, as things stand."""

    def run(self, jobs: Sequence[Job[Any]]) -> Iterator[tuple[Job[Any], Done | Failed]]:
        """As they end. When the budget is spent, it may give up the rest."""


def perform(task: Task[Any], job: Job[Any]) -> Done | Failed:
    for _ in range(_ATTEMPTS):
        start = time.monotonic()
        try:
            return Done(task.train(job), time.monotonic() - start)
        except CandidateError as error:
            problem = str(error)
    return Failed(problem)


class OwnProcess:
    def __init__(self, task: Task[Any]) -> None:
        self._task = task

    def width(self) -> int:
        return 1

    def run(self, jobs: Sequence[Job[Any]]) -> Iterator[tuple[Job[Any], Done | Failed]]:
        return ((job, perform(self._task, job)) for job in jobs)
