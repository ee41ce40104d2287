"""Trains next what a Gaussian process, fitted to the scores so far, finds most promising."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Generic

import numpy as np

from hwprof.nas.strategies.problem import Problem, Proposal
from hwprof.zoo.space import Candidate

# Building a candidate may take the user's exporter a while, so a round builds only so many for the pool: a fixed
# number, and some more for each candidate beyond the first that the last round took from it.
_BUILDS_PER_ROUND = 40
_BUILDS_PER_FURTHER_PROPOSAL = 2
# A candidate that was drawn before needs no building, so it does not count. Each build gets this many draws.
_DRAWS_PER_BUILD = 10
_LARGEST_POOL = 500
# The search ends after this many rounds in a row with an empty pool.
_MOST_EMPTY_ROUNDS = 50

# A draw is a random candidate if a uniform number is below the first bound, and a mutation of one from the pool if it
# is below the second. Otherwise it is a mutation of one of the leaders.
_RANDOM_DRAW_BOUND = 0.15
_POOL_MUTATION_BOUND = 0.45
_LEADERS = 5

# The Gaussian process is fitted to at most this many of the best candidates. Its unit is the scores' deviation.
_MOST_FITTED = 300
# How many standard deviations above its mean a candidate's upper bound lies.
_OPTIMISM = 1.5
_NOISE_VARIANCE = 0.03
# What one deviation of size is expected to add to the score, and the variance of that slope.
_SIZE_SLOPE = 0.5
_SIZE_SLOPE_VARIANCE = 0.3
# How far scores stay alike, in mean distances between candidates.
_LENGTH_SCALE = 3.0
# Keeps a divisor above zero.
_TINY = 1e-9
# Bounds are rounded to this many decimals, so that the order of equals does not hang on the last bits of a sum.
_BOUND_DECIMALS = 9


def guided(problem: Problem[Candidate], start: Candidate, least_load: float = 0.0) -> Candidate:
    """Scores the most promising of a pool of feasible candidates, round after round, and returns the best.

    It keeps to those that take at least the share `least_load` of a limit.
    """
    evaluator = problem.evaluator
    problem.energy(start)
    pool = _Pool(problem, start, least_load)
    empty_rounds = 0
    taken = 1
    while evaluator.history() and evaluator.progress() < 1 and empty_rounds < _MOST_EMPTY_ROUNDS:
        history = evaluator.history()
        ranking = sorted(history, key=history.__getitem__)[:_MOST_FITTED]
        pool.exclude(list(history))
        leaders = [candidate for candidate in ranking if evaluator.cost(candidate).load >= least_load] or ranking
        pool.refill(leaders[:_LEADERS], builds=_BUILDS_PER_ROUND + _BUILDS_PER_FURTHER_PROPOSAL * (taken - 1))
        if not pool.candidates:
            empty_rounds += 1
            continue
        empty_rounds = 0
        order = _by_promise(problem, {candidate: history[candidate] for candidate in ranking}, pool.candidates)
        best_energy = history[ranking[0]]
        taken = len(evaluator.energies(Proposal(candidate, ceiling=best_energy) for candidate in order))
        pool.exclude(order[:taken])
        pool.keep_only(order[taken:][:_LARGEST_POOL])
    history = evaluator.history()
    return min(history, key=history.__getitem__, default=start)


class _Pool(Generic[Candidate]):
    """Feasible candidates that have not been proposed yet, one for each network."""

    def __init__(self, problem: Problem[Candidate], start: Candidate, least_load: float) -> None:
        self._problem = problem
        self._least_load = least_load
        self._cost = problem.evaluator.cost
        self._by_key: dict[Hashable, Candidate] = {}
        self._excluded_keys: set[Hashable] = set()
        self._built = {start}

    @property
    def candidates(self) -> list[Candidate]:
        return list(self._by_key.values())

    def exclude(self, candidates: Sequence[Candidate]) -> None:
        """Keeps the networks of these candidates from being added later."""
        self._excluded_keys.update(self._cost(candidate).key for candidate in candidates)

    def keep_only(self, candidates: Sequence[Candidate]) -> None:
        """Makes these the pool's candidates, in this order."""
        self._by_key = {self._cost(candidate).key: candidate for candidate in candidates}

    def refill(self, leaders: Sequence[Candidate], builds: int) -> None:
        """Draws until `builds` new candidates have been built or the draws run out, and adds the feasible ones."""
        wanted = len(self._built) + builds
        for _ in range(_DRAWS_PER_BUILD * builds):
            candidate = self._draw(leaders)
            self._built.add(candidate)
            cost = self._cost(candidate)
            if cost.allowed and cost.load >= self._least_load and cost.key not in self._excluded_keys:
                self._by_key.setdefault(cost.key, candidate)
            if len(self._built) >= wanted:
                break

    def _draw(self, leaders: Sequence[Candidate]) -> Candidate:
        """Under a tight limit few random candidates are feasible, but the pool's neighbours reach the rest."""
        space = self._problem.space
        rng = self._problem.rng
        roll = rng.random()
        if roll < _RANDOM_DRAW_BOUND:
            return space.sample(rng)
        parents = self.candidates if self._by_key and roll < _POOL_MUTATION_BOUND else leaders
        return space.mutate(rng.choice(parents), rng)


def _by_promise(
    problem: Problem[Candidate], energies: Mapping[Candidate, float], pool: Sequence[Candidate]
) -> list[Candidate]:
    """Returns the pool with the highest upper bound first, given the `energies` of the scored candidates."""
    candidates = [*energies, *pool]
    scored = len(energies)
    sizes = np.log([problem.evaluator.cost(candidate).size for candidate in candidates])
    bounds = _upper_bounds(
        scores=_normal_scores(np.array(list(energies.values()))),
        sizes=_standardised(sizes, scored),
        traits=_count_table([Counter(problem.space.traits(candidate)) for candidate in candidates]),
        favours_size=problem.favours_size,
    )
    return [pool[index] for index in np.argsort(-bounds.round(_BOUND_DECIMALS), kind="stable")]


def _normal_scores(energies: np.ndarray) -> np.ndarray:
    """Returns normally distributed scores in the order of the energies, the highest for the lowest energy.

    Ranks stand in for the energies, so that one very poor network hides no difference between the others.
    """
    from scipy.special import ndtri

    worse = (energies[:, None] < energies).sum(axis=1)
    worse_or_equal = (energies[:, None] <= energies).sum(axis=1)
    ranks = (worse + worse_or_equal + 1) / 2
    return _standardised(ndtri(ranks / (len(energies) + 1)), len(energies))


def _upper_bounds(scores: np.ndarray, sizes: np.ndarray, traits: np.ndarray, favours_size: bool) -> np.ndarray:
    """Returns the Gaussian process's upper bound on the score of each candidate that has none.

    `sizes` and `traits` have a row for each of `scores`, and then one for each of those candidates. The covariance is
    exponential in the distance between traits, plus linear in the size.
    """
    from scipy.spatial.distance import cdist

    scored = slice(None, len(scores))
    unscored = slice(len(scores), None)
    distances = cdist(traits, traits[scored], "cityblock")
    likeness = np.exp(-distances / (_LENGTH_SCALE * distances.mean() + _TINY))
    covariance = likeness + _SIZE_SLOPE_VARIANCE * np.outer(sizes, sizes[scored])
    prior_mean = (_SIZE_SLOPE if favours_size else -_SIZE_SLOPE) * sizes
    noise = _NOISE_VARIANCE * np.eye(len(scores))
    weights = np.linalg.solve(covariance[scored] + noise, covariance[unscored].T).T
    mean = prior_mean[unscored] + weights @ (scores - prior_mean[scored])
    prior_variance = 1 + _SIZE_SLOPE_VARIANCE * sizes[unscored] ** 2
    variance = prior_variance - (weights * covariance[unscored]).sum(axis=1)
    return mean + _OPTIMISM * np.sqrt(variance.clip(0))


def _standardised(values: np.ndarray, scored: int) -> np.ndarray:
    """Returns the values less the mean of the first `scored`, in standard deviations of them all."""
    return (values - values[:scored].mean()) / (values.std() + _TINY)


def _count_table(rows: Sequence[Counter[Hashable]]) -> np.ndarray:
    """Returns the counts as a matrix with a column for each trait."""
    traits = dict.fromkeys(trait for row in rows for trait in row)
    columns = {trait: index for index, trait in enumerate(traits)}
    table = np.zeros((len(rows), len(columns)))
    for counts, row in zip(table, rows, strict=True):
        counts[[columns[trait] for trait in row]] = list(row.values())
    return table
