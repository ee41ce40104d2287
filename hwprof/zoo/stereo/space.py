"""What both spaces of stereo networks have in common."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from hwprof.errors import InputError
from hwprof.graph.graph import Graph
from hwprof.zoo.space import Space, structure
from hwprof.zoo.stereo.genotype import Gene, Genotype
from hwprof.zoo.stereo.network import deployed_graph
from hwprof.zoo.stereo.refinement import DEFAULT_REFINEMENT, Refinement

MOST_DISPARITIES = 1024
_LARGEST_SIDE = 16384


def check_frame(frame: tuple[int, int]) -> None:
    """Raises `InputError` unless --frame is a height and a width within the limit."""
    if not (len(frame) == 2 and all(0 < side <= _LARGEST_SIDE for side in frame)):
        raise InputError(f"--frame takes a height and a width of up to {_LARGEST_SIDE}, like 375x1242.")


def check_disparities(disparities: int) -> None:
    """Raises `InputError` unless --disparities is within its limits."""
    if not 2 <= disparities <= MOST_DISPARITIES:
        raise InputError(f"--disparities must be from 2 to {MOST_DISPARITIES}.")


@dataclass(frozen=True)
class StereoSpace(Space[Genotype]):
    """A set of stereo networks.

    Attributes:
        frame: The height and width of the deployed network's images.
        disparities: The size of its range, in pixels of that frame.
        refinement: The one that every network gets, if the user has given one.
        on_accelerator: Whether the networks run apart from the host, which must then fetch the scores that it refines.
    """

    frame: tuple[int, int]
    disparities: int = 128
    refinement: Refinement | None = None
    on_accelerator: bool = False
    # The genes that its towers are made of.
    operations: ClassVar[Sequence[Gene]]

    def __post_init__(self) -> None:
        check_frame(self.frame)
        check_disparities(self.disparities)

    def refinement_of(self, candidate: Genotype) -> Refinement:
        """Returns the refinement that a candidate is scored, timed and deployed with."""
        return self.refinement or candidate.refinement or Refinement.parse(DEFAULT_REFINEMENT)

    def gives_scores(self, candidate: Genotype) -> bool:
        """Returns whether a candidate's file needs the scores as a second output."""
        return self.on_accelerator and bool(self.refinement_of(candidate).score_steps)

    def to_graph(self, candidate: Genotype) -> Graph:
        return deployed_graph(candidate, self.frame, self.disparities, self.gives_scores(candidate))

    def parse(self, text: str) -> Genotype:
        return Genotype.parse(text)

    def identity(self, candidate: Genotype, graph: Graph) -> Hashable:
        return structure(graph), self.refinement_of(candidate)
