"""Search strategies, by name."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from hwprof.nas.strategies.greedy import grow
from hwprof.nas.strategies.guided import guided
from hwprof.nas.strategies.problem import Problem
from hwprof.nas.strategies.walks import anneal, late_acceptance, late_acceptance_then_anneal, random_search


class Strategy(NamedTuple):
    """With `transfers`, a child inherits its parent's weights.

    One that `draws` starts from a random candidate, and one that `grows` from the space's smallest.
    """

    run: Callable[[Problem[Any], Any], Any]
    transfers: bool = False
    draws: bool = False
    grows: bool = False


# FastStereoNet's.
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
}
