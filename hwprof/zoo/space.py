"""The interface of a search space, which is all that a strategy may know of one."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from random import Random
from typing import Generic, NamedTuple, TypeVar

from hwprof.graph.graph import Graph

Candidate = TypeVar("Candidate", bound=Hashable)


class Element(NamedTuple):
    """One way to fill one position of a candidate, such as a type of block. Greedy strategies add these one by one."""

    position: int | str
    choice: int | str

    def __str__(self) -> str:
        return f"{self.position}={self.choice}"


class Space(ABC, Generic[Candidate]):
    """A set of candidates, each of which stands for a network."""

    @abstractmethod
    def sample(self, rng: Random) -> Candidate:
        """Returns a random candidate."""

    @abstractmethod
    def mutate(self, candidate: Candidate, rng: Random) -> Candidate:
        """Returns a random neighbour that differs from `candidate`."""

    @abstractmethod
    def to_graph(self, candidate: Candidate) -> Graph:
        """Returns the network as it would be deployed, or raises `NoNetworkError` if the candidate has none."""

    @abstractmethod
    def parse(self, text: str) -> Candidate:
        """Returns the candidate whose `str` is `text`. The journal holds candidates in that form."""

    @abstractmethod
    def starts(self) -> Sequence[Candidate]:
        """Returns sound candidates of many sizes, one of which a search starts from. The first has no `elements`."""

    def identity(self, candidate: Candidate, graph: Graph) -> Hashable:
        """Returns a key that is equal for candidates of which only one need be trained."""
        return structure(graph)

    def family(self, candidate: Candidate) -> Hashable:
        """Returns a key that is equal for starts which differ only in their size. A search may try one of each."""
        return None

    def other_sizes(self, candidate: Candidate) -> Sequence[Candidate]:
        """Returns networks like this one that are slower or faster, the most useful first, for a search's front."""
        return ()

    def traits(self, candidate: Candidate) -> Iterable[Hashable]:
        """Returns a candidate's features. Candidates that share many are expected to score alike."""
        return enumerate(str(candidate).split())

    def elements(self) -> Sequence[Element]:
        """Returns what greedy strategies may add. There are none in a space that cannot grow."""
        return ()

    def grown(self, candidate: Candidate, element: Element) -> Candidate:
        """Returns the candidate with an element at a position that was empty."""
        raise NotImplementedError


class NoNetworkError(Exception):
    """A candidate's choices do not go together."""


def structure(graph: Graph) -> Hashable:
    """Returns a key that is equal for graphs that differ only in their names."""
    tensors = [*graph.inputs, *(node.output for node in graph.nodes)]
    indices = {tensor.name: index for index, tensor in enumerate(tensors)}
    return tuple((node.op, tuple(indices[tensor.name] for tensor in node.inputs)) for node in graph.nodes)
