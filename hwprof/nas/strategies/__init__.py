"""The search strategies, by their names for --strategy."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from hwprof.nas.strategies.greedy import grow
from hwprof.nas.strategies.guided import guided
from hwprof.nas.strategies.halving import screen
from hwprof.nas.strategies.problem import Problem
from hwprof.nas.strategies.sweep import sweep
from hwprof.nas.strategies.walks import anneal, late_acceptance, late_acceptance_then_anneal, random_search


class Strategy(NamedTuple):
    """A search algorithm, and what it needs from the engine.

    Attributes:
        run: Takes the problem and a candidate to start from, and returns the best candidate that it finds.
        transfers: Whether a child inherits its parent's weights.
        draws: Whether it starts from a random candidate.
        grows: Whether it is greedy: it starts from the space's smallest candidate, and adds elements.
        halves: Whether its candidates train briefly, and ever fewer of the leaders then train on from their weights.
        finishes: Whether its candidates train briefly, and the leader is measured and then gets the rest of the budget.
    """

    run: Callable[[Problem[Any], Any], Any]
    transfers: bool = False
    draws: bool = False
    grows: bool = False
    halves: bool = False
    finishes: bool = False

    @property
    def trains_briefly(self) -> bool:
        return self.halves or self.finishes


# The six scenarios that FastStereoNet compares. `lahc` is late acceptance hill climbing, `sa` simulated annealing,
# and `tl` transfer learning.
SCENARIOS = {
    "lahc+sa+tl": Strategy(late_acceptance_then_anneal, transfers=True),
    "lahc+sa": Strategy(late_acceptance_then_anneal),
    "sa+tl": Strategy(anneal, transfers=True),
    "sa": Strategy(anneal),
    "lahc": Strategy(late_acceptance),
    "random": Strategy(random_search, draws=True),
}
STRATEGIES = SCENARIOS | {
    "rcas": Strategy(grow, transfers=True, grows=True),
    "greedy": Strategy(partial(grow, lazy=False), transfers=True, grows=True),
    "guided": Strategy(guided),
    "halving": Strategy(screen, halves=True),
    "sweep": Strategy(sweep, finishes=True),
}
