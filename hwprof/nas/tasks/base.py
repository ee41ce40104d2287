"""The interface through which a search trains and scores its candidates, whatever the task."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic

from hwprof.nas.tasks.deployment import Deployment
from hwprof.predictors.model.latency import LatencyModel
from hwprof.zoo.space import Candidate, Space


@dataclass(frozen=True)
class Job(Generic[Candidate]):
    """A request to train and score one candidate.

    Attributes:
        candidate: What to train.
        updates: The number of training steps.
        final: Whether to score on all of the held-out data, and not on a fixed part of it.
        parent: The ONNX file to inherit weights from, or None to train from scratch.
        out: The ONNX file to write.
        repeat: Added to the seed, so that a finalist can be trained again with another one.
        seconds: The time that it has. A task that keeps time itself may go by that, and not by `updates`.
    """

    candidate: Candidate
    updates: int
    final: bool
    parent: Path | None
    out: Path
    repeat: int = 0
    seconds: float = math.inf


@dataclass(frozen=True)
class Score:
    """A trained candidate's accuracy from 0 to 1, and any further figures that its task reports."""

    accuracy: float
    details: dict[str, float] = field(default_factory=dict)


class CandidateError(Exception):
    """One candidate could not be scored. The search may go on."""


class Task(ABC, Generic[Candidate]):
    """A search space with the data and the code that train and score its candidates.

    It is sent to the workers of a cluster, so it holds its data and no open files.
    """

    space: Space[Candidate]
    # Whether hwprof does the training. If not, there are no weights to inherit and no finalists to train again.
    trains = True
    # Whether it trains every candidate with Keras.
    needs_keras = True
    # Whether the space lists its starts with the most promising first. If not, the search goes by their sizes.
    ranks_starts = False
    # How many times longer than a usual candidate one trains that has no parent, and that others will inherit from.
    first_length = 1
    # How many times longer than a usual candidate a finalist trains.
    final_length = 2
    most_finalists = 8
    # The most seeds that the winner is trained with.
    seeds = 1
    # The label of the error's axis in plots.
    error_label = "error (%)"
    # The options of `hwprof collect` that cover the space's operators.
    sampling = "--like MODEL"

    @abstractmethod
    def train(self, job: Job[Candidate]) -> Score:
        """Trains a candidate, writes it to `job.out`, and returns its score."""

    @abstractmethod
    def nominal_seconds(self, candidate: Candidate, updates: int, final: bool) -> float:
        """Returns about how long `train` takes on two CPU cores. It must not depend on any clock."""

    @property
    def settings(self) -> dict[str, Any]:
        """The task's settings that must stay the same for a search to be resumed."""
        return {}

    @property
    def about(self) -> dict[str, Any]:
        """The fields that the task fills in the search's result."""
        return {}

    def about_winner(self, winner: Candidate) -> dict[str, Any]:
        """Returns the fields of the result that depend on the winner."""
        return {}

    @property
    def warnings(self) -> list[str]:
        """The task's warnings for the search's result."""
        return []

    def deployment(self, latency_model: LatencyModel, identity: str, is_remote: bool) -> Deployment[Candidate]:
        """Returns what gives its candidates' latencies.

        `identity` tells this predictor from any other, and `is_remote` whether the device is on another machine.
        """
        return Deployment(latency_model)

    def plot(self, architectures: Sequence[str], best: str, best_file: Path) -> list[Path]:
        """Draws the task's pictures of a search beside `best_file`, and returns their paths."""
        return []
