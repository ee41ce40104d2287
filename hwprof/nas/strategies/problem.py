"""What a strategy works on. It sees candidates, costs and energies, and knows nothing of tasks or devices."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from random import Random
from typing import Generic, NamedTuple, Protocol

from hwprof.nas.limits import Cost
from hwprof.zoo.space import Candidate, Element, Space


class Proposal(NamedTuple, Generic[Candidate]):
    """A candidate whose energy a strategy asks for.

    Attributes:
        candidate: What to train.
        ceiling: The highest energy that would be of use. It is not trained if its costs alone keep it above that.
        parent: The candidate whose weights it may inherit.
        for_front: Whether to train it even if it is over a limit. It then cannot win, and only adds to the front.
    """

    candidate: Candidate
    ceiling: float = math.inf
    parent: Candidate | None = None
    for_front: bool = False


class CandidateEvaluator(Protocol[Candidate]):
    """Gives a strategy the costs and energies of candidates, and keeps its budget."""

    def energies(self, proposals: Iterable[Proposal[Candidate]]) -> list[tuple[Proposal[Candidate], float | None]]:
        """Returns the first proposal with its energy, and as many of the next ones as keep the workers busy.

        `proposals` may be endless. The energy is None for a candidate that is infeasible, has failed, or cannot come
        under its ceiling.
        """

    def cost(self, candidate: Candidate) -> Cost:
        """Returns what is known of a candidate without training it."""

    def history(self) -> dict[Candidate, float]:
        """Returns the energies so far. That of a candidate that failed, or that the device refused, is infinite."""

    def progress(self) -> float:
        """Returns the share of the budget that is spent."""


class GrowthStep(NamedTuple, Generic[Candidate]):
    """An element that a greedy run added, and the candidate that this made."""

    element: Element
    candidate: Candidate


@dataclass(frozen=True)
class Growth(Generic[Candidate]):
    """One greedy run, named by its `ratio`. It is `complete` if no other element would fit."""

    ratio: str
    steps: list[GrowthStep[Candidate]]
    complete: bool


@dataclass
class Problem(Generic[Candidate]):
    """All that a strategy sees of a search, and what strategies note down for later stages.

    Attributes:
        rng: The only source of chance that a strategy may use.
        favours_size: Whether the energy is the error alone, so that larger networks tend to do better.
        energy_changes: The changes from parent to child that walks have seen. Annealing's temperatures come from them.
        growths: The runs of a greedy strategy.
    """

    space: Space[Candidate]
    evaluator: CandidateEvaluator[Candidate]
    rng: Random
    favours_size: bool = True
    energy_changes: list[float] = field(default_factory=list)
    growths: list[Growth[Candidate]] = field(default_factory=list)

    def energy(self, candidate: Candidate) -> float | None:
        """Returns the energy of one candidate, or None if it is infeasible or has failed."""
        _, energy = self.evaluator.energies([Proposal(candidate)])[0]
        return energy
