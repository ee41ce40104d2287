"""A strategy for a space whose starts are already good: it tries them all, and climbs from the best."""

import math
from collections.abc import Iterable
from itertools import count

from hwprof.nas.strategies.problem import Problem, Proposal
from hwprof.zoo.space import Candidate

# The most of the budget that goes to the starts, as a share of what is left after the first.
_STARTS_BUDGET_SHARE = 0.5
# The climb ends after so many candidates, or so many rounds. What it leaves of the budget goes to the leader.
_MOST_CLIMBED = 24
_MOST_ROUNDS = 100


def sweep(problem: Problem[Candidate], start: Candidate) -> Candidate:
    """Tries the space's starts, then the best at other sizes for the front, and then mutations of the best so far."""
    evaluator = problem.evaluator
    problem.energy(start)
    begun_at = evaluator.progress()
    _try(problem, map(Proposal, problem.space.starts()), until=begun_at + _STARTS_BUDGET_SHARE * (1 - begun_at))
    other_sizes = problem.space.other_sizes(_best(problem, start))
    _try(problem, (Proposal(candidate, for_front=True) for candidate in other_sizes), until=1)

    most_candidates = len(evaluator.history()) + _MOST_CLIMBED
    for _ in range(_MOST_ROUNDS):
        if evaluator.progress() >= 1 or len(evaluator.history()) >= most_candidates:
            break
        best = _best(problem, start)
        evaluator.energies(Proposal(problem.space.mutate(best, problem.rng)) for _ in count())
    return _best(problem, start)


def _try(problem: Problem[Candidate], proposals: Iterable[Proposal[Candidate]], until: float) -> None:
    waiting = list(proposals)
    while waiting and problem.evaluator.progress() < until:
        del waiting[: len(problem.evaluator.energies(waiting))]


def _best(problem: Problem[Candidate], start: Candidate) -> Candidate:
    """Returns the best candidate so far within the limits."""
    history = problem.evaluator.history()
    allowed = [one for one, energy in history.items() if energy < math.inf and problem.evaluator.cost(one).allowed]
    return min(allowed, key=history.__getitem__, default=start)
