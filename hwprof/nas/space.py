"""What a search strategy may know of a space."""

from collections.abc import Hashable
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
