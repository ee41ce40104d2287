"""What a strategy may know of a space."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from random import Random
from typing import Generic, NamedTuple, TypeVar

from hwprof.graph.graph import Graph

Candidate = TypeVar("Candidate", bound=Hashable)


class Element(NamedTuple):
    """One way to fill one position."""

    position: int | str
    choice: int | str

    def __str__(self) -> str:
        return f"{self.position}={self.choice}"


class Space(ABC, Generic[Candidate]):
    @abstractmethod
    def sample(self, rng: Random) -> Candidate: ...

    @abstractmethod
    def mutate(self, candidate: Candidate, rng: Random) -> Candidate:
        """A neighbour that differs from `candidate`."""

    @abstractmethod
    def to_graph(self, candidate: Candidate) -> Graph:
        """The network as it would be deployed. It raises `NoNetworkError` for a candidate that is none."""

    @abstractmethod
    def parse(self, text: str) -> Candidate:
        """The inverse of `str`, by which the journal holds candidates."""

    @abstractmethod
    def starts(self) -> Sequence[Candidate]:
        """Sound candidates of many sizes, one of which a search starts from. The first has no `elements`."""

    def identity(self, candidate: Candidate, graph: Graph) -> Hashable:
        """Equal for candidates of which only one need be trained."""
        return structure(graph)

    def traits(self, candidate: Candidate) -> Iterable[Hashable]:
        """Candidates that share many of these are expected to score alike."""
        return enumerate(str(candidate).split())

    def elements(self) -> Sequence[Element]:
        """What greedy strategies may add. There are none in a space that cannot grow."""
        return ()

    def grown(self, candidate: Candidate, element: Element) -> Candidate:
        """With an element at a position that was empty."""
        raise NotImplementedError


class NoNetworkError(Exception):
    """A candidate's choices do not go together."""


def structure(graph: Graph) -> Hashable:
    """Equal for graphs that differ only in their names."""
    place = {tensor.name: index for index, tensor in enumerate((*graph.inputs, *(n.output for n in graph.nodes)))}
    return tuple((node.op, tuple(place[tensor.name] for tensor in node.inputs)) for node in graph.nodes)
