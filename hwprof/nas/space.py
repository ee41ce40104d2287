"""What a search may know of a space, and of the task that trains its candidates."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Protocol, TypeVar

from hwprof.graph.graph import Graph

Candidate = TypeVar("Candidate", bound=Hashable)


class Space(Protocol[Candidate]):
    def sample(self, rng: Random) -> Candidate: ...

    def mutate(self, candidate: Candidate, rng: Random) -> Candidate:
        """A neighbour that differs from `candidate`."""

    def to_graph(self, candidate: Candidate) -> Graph:
        """The network as it would be deployed."""

    def parse(self, text: str) -> Candidate:
        """The inverse of `str`, by which the journal holds candidates."""

    def starts(self) -> Sequence[Candidate]:
        """Sound candidates of many sizes, one of which a search starts from. There may be none."""


@dataclass(frozen=True)
class Score:
    accuracy: float
    details: dict[str, float] = field(default_factory=dict)


class Task(Protocol[Candidate]):
    """A `final` training is scored on all of the held-out data, and any other on a fixed part."""

    @property
    def space(self) -> Space[Candidate]: ...

    def train(self, candidate: Candidate, updates: int, final: bool, parent: Path | None, out: Path) -> Score:
        """Starts from the weights in `parent`, if given, and writes the network to `out`."""

    def nominal_seconds(self, candidate: Candidate, updates: int, final: bool) -> float:
        """About how long `train` takes on two CPU cores. It must not depend on any clock."""
