"""RCAS's search spaces."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from random import Random

from hwprof.graph.graph import Graph
from hwprof.zoo.rcnet.network import NAMED, STAGE_LENGTH, STRIDED_POSITIONS, TYPES, Architecture, rcnet_graph
from hwprof.zoo.space import Element, Space

_START = NAMED["rcnet-start"].types
# The open positions, and the types. The small one leaves the widths alone, so that a child inherits every weight.
SPACES = {
    "rcnet": (tuple(at for at in range(len(_START)) if at not in STRIDED_POSITIONS), tuple(TYPES)),
    "rcnet-small": ((1, 7, 8, 13, 14, 15, 25, 26), (1, 3, 5)),
}
_SECOND_CHANGE_SHARE = 0.5


@dataclass(frozen=True)
class RcnetSpace(Space[Architecture]):
    form: str
    frame: tuple[int, int]
    classes: int
    positions: tuple[int, ...] = SPACES["rcnet"][0]
    types: tuple[int, ...] = SPACES["rcnet"][1]

    def sample(self, rng: Random) -> Architecture:
        """Of every fullness, since a limit would refuse nearly all uniform draws."""
        candidate, fullness = Architecture(self.form, _START), rng.random() ** 2
        for position in self.positions:
            candidate = candidate.with_type(position, rng.choice(self.types) * (rng.random() < fullness))
        return candidate

    def mutate(self, candidate: Architecture, rng: Random) -> Architecture:
        """Near a limit, a block fits only if another goes, so half of the mutations also change one that is there."""
        filled = [position for position in self.positions if candidate.types[position]]
        second = [rng.choice(filled)] if filled and rng.random() < _SECOND_CHANGE_SHARE else []
        for position in dict.fromkeys([rng.choice(self.positions), *second]):
            others = [choice for choice in (0, *self.types) if choice != candidate.types[position]]
            candidate = candidate.with_type(position, rng.choice(others))
        return candidate

    def to_graph(self, candidate: Architecture) -> Graph:
        return rcnet_graph(candidate, self.frame, self.classes)

    def parse(self, text: str) -> Architecture:
        return Architecture.parse(text)

    def starts(self) -> list[Architecture]:
        """The paper's start, and then one more plain block at a time, stage by stage in turn."""
        ladder = [Architecture(self.form, _START)]
        for position in sorted(self.positions, key=lambda position: (position % STAGE_LENGTH, -position)):
            ladder.append(ladder[-1].with_type(position, self.types[0]))
        return ladder

    def traits(self, candidate: Architecture) -> Iterable[Hashable]:
        blocks = [(position // STAGE_LENGTH, choice) for position, choice in enumerate(candidate.types) if choice]
        return [*blocks, *(stage for stage, _ in blocks)]

    def elements(self) -> list[Element]:
        return [Element(position, choice) for position in self.positions for choice in self.types]

    def grown(self, candidate: Architecture, element: Element) -> Architecture:
        return candidate.with_type(int(element.position), int(element.choice))
