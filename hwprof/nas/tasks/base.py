"""What a search may know of the task that trains its candidates."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic

from hwprof.zoo.space import Candidate, Space


@dataclass(frozen=True)
class Job(Generic[Candidate]):
    """One training, from the weights in `parent` if given, into the file `out`.

    A `final` one is scored on all of the held-out data, and any other on a fixed part. `repeat` is added to the seed.
    """

    candidate: Candidate
    updates: int
    final: bool
    parent: Path | None
    out: Path
    repeat: int = 0


@dataclass(frozen=True)
class Score:
    accuracy: float
    details: dict[str, float] = field(default_factory=dict)


class CandidateError(Exception):
    """One candidate could not be scored. The search may go on."""


class Task(ABC, Generic[Candidate]):
    """It is sent to the workers of a cluster, so it holds its data and no open files."""

    space: Space[Candidate]
    # Where hwprof does not train, there are no weights to inherit and no finalists to train again.
    trains = True
    # In candidates' trainings: the length of one that others inherit from, and of a finalist's.
    first_length, final_length = 1, 2
    most_finalists, seeds = 8, 1
    error_label = "error (%)"
    # The options of `hwprof collect` that cover the space's operators.
    sampling = "--like MODEL"

    @abstractmethod
    def train(self, job: Job[Candidate]) -> Score: ...

    @abstractmethod
    def nominal_seconds(self, candidate: Candidate, updates: int, final: bool) -> float:
        """About how long `train` takes on two CPU cores. It must not depend on any clock."""

    @property
    def settings(self) -> dict[str, Any]:
        """All that must stay the same for a search to be resumed."""
        return {}

    @property
    def about(self) -> dict[str, Any]:
        """Its fields of the search's result."""
        return {}

    def warnings(self, device_kind: str) -> list[str]:
        return []

    def plot(self, architectures: Sequence[str], best: str, best_file: Path) -> list[Path]:
        """Its own pictures, beside `best_file`."""
        return []
