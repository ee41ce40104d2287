"""What a strategy works on. It sees candidates, costs and energies, and knows nothing of tasks or devices."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from random import Random
from typing import Generic, NamedTuple, Protocol

from hwprof.nas.limits import Cost
from hwprof.zoo.space import Candidate, Element, Space


class Proposal(NamedTuple, Generic[Candidate]):
    """A candidate is not trained if its costs alone keep it above `ceiling`. It may inherit from `parent`."""

    candidate: Candidate
    ceiling: float = math.inf
    parent: Candidate | None = None


class CandidateEvaluator(Protocol[Candidate]):
    def energies(self, proposals: Iterable[Proposal[Candidate]]) -> list[tuple[Proposal[Candidate], float | None]]:
        """Takes the first proposal, and more as far as they keep the workers busy.

        The energy is None for a candidate that is infeasible, has failed, or cannot come under its ceiling.
        """

    def cost(self, candidate: Candidate) -> Cost: ...

    def history(self) -> dict[Candidate, float]:
        """The energies so far. That of a candidate that failed, or that the device refused, is infinite."""

    def progress(self) -> float:
        """The share of the budget that is spent."""


@dataclass(frozen=True)
class Growth(Generic[Candidate]):
    """One greedy run: each element, with the candidate that it made. It is `complete` if no other would fit."""

    ratio: str
    steps: list[tuple[Element, Candidate]]
    complete: bool


@dataclass
class Problem(Generic[Candidate]):
    """`favours_size` says that the energy is the error alone. Strategies fill `changes` and `growths`."""

    space: Space[Candidate]
    judge: CandidateEvaluator[Candidate]
    rng: Random
    favours_size: bool = True
    changes: list[float] = field(default_factory=list)
    growths: list[Growth[Candidate]] = field(default_factory=list)

    def energy(self, candidate: Candidate) -> float | None:
        return self.judge.energies([Proposal(candidate)])[0][1]
