"""RCAS's search spaces."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from hwprof.graph.graph import Graph
from hwprof.zoo.rcnet.network import EMPTY, NAMED, STAGE_LENGTH, STRIDED_POSITIONS, TYPES, Architecture, rcnet_graph
from hwprof.zoo.space import Element, Space


class Choices(NamedTuple):
    """The positions that a search may fill, and the types of block that it may put there."""

    positions: tuple[int, ...]
    types: tuple[int, ...]


_START = NAMED["rcnet-start"].types
SPACES = {
    "rcnet": Choices(
        positions=tuple(position for position in range(len(_START)) if position not in STRIDED_POSITIONS),
        types=tuple(TYPES),
    ),
    # These positions leave the widths alone, so that a child inherits every weight.
    "rcnet-small": Choices(positions=(1, 7, 8, 13, 14, 15, 25, 26), types=(1, 3, 5)),
}
_SECOND_CHANGE_SHARE = 0.5


@dataclass(frozen=True)
class RcnetSpace(Space[Architecture]):
    """The networks that add blocks to RCAS's start network.

    Attributes:
        form: "cifar" or "imagenet".
        frame: The height and width of the images.
        classes: How many classes there are.
        positions: Those that may be filled.
        types: The types of block that may fill them.
    """

    form: str
    frame: tuple[int, int]
    classes: int
    positions: tuple[int, ...] = SPACES["rcnet"].positions
    types: tuple[int, ...] = SPACES["rcnet"].types

    def sample(self, rng: Random) -> Architecture:
        """Draws range from nearly empty to full, since a limit would refuse nearly all uniform ones."""
        candidate = Architecture(self.form, _START)
        filled_share = rng.random() ** 2
        for position in self.positions:
            block_type = rng.choice(self.types)
            candidate = candidate.with_type(position, block_type if rng.random() < filled_share else EMPTY)
        return candidate

    def mutate(self, candidate: Architecture, rng: Random) -> Architecture:
        """Near a limit, a block fits only if another goes, so half of the mutations also change one that is there."""
        filled = [position for position in self.positions if candidate.types[position] != EMPTY]
        second = rng.choice(filled) if filled and rng.random() < _SECOND_CHANGE_SHARE else None
        first = rng.choice(self.positions)
        candidate = self._changed(candidate, first, rng)
        if second is not None and second != first:
            candidate = self._changed(candidate, second, rng)
        return candidate

    def to_graph(self, candidate: Architecture) -> Graph:
        return rcnet_graph(candidate, self.frame, self.classes)

    def parse(self, text: str) -> Architecture:
        return Architecture.parse(text)

    def starts(self) -> list[Architecture]:
        """Returns the paper's start, and then one more plain block at a time, in each stage in turn."""
        starts = [Architecture(self.form, _START)]
        for position in sorted(self.positions, key=lambda position: (position % STAGE_LENGTH, -position)):
            starts.append(starts[-1].with_type(position, self.types[0]))
        return starts

    def traits(self, candidate: Architecture) -> Iterable[Hashable]:
        """Returns each block's stage with its type, and each block's stage alone."""
        blocks = [
            (position // STAGE_LENGTH, block_type)
            for position, block_type in enumerate(candidate.types)
            if block_type != EMPTY
        ]
        return [*blocks, *(stage for stage, _ in blocks)]

    def elements(self) -> list[Element]:
        return [Element(position, block_type) for position in self.positions for block_type in self.types]

    def grown(self, candidate: Architecture, element: Element) -> Architecture:
        return candidate.with_type(int(element.position), int(element.choice))

    def _changed(self, candidate: Architecture, position: int, rng: Random) -> Architecture:
        """Returns the candidate with another type of block, or none, at a position."""
        others = [block_type for block_type in (EMPTY, *self.types) if block_type != candidate.types[position]]
        return candidate.with_type(position, rng.choice(others))
