"""Trains next what a Gaussian process, fitted to the scores so far, finds most promising."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from hwprof.nas.strategies.problem import Problem, Proposal
from hwprof.zoo.space import Candidate

# Building a candidate may take the user's exporter a while, so each step adds only so many to the pool.
_DRAWS, _LEADERS, _LARGEST_POOL, _MOST_FITTED = 40, 5, 500, 300
# A candidate that was drawn before needs no building, so it does not count.
_TRIES, _MOST_EMPTY_ROUNDS = 10, 50
# In deviations of the scores: the weight of doubt, the noise's variance, and what a deviation of size is worth.
_OPTIMISM, _NOISE, _SIZE_PRIOR, _SIZE_DOUBT = 1.5, 0.03, 0.5, 0.3
# How far scores stay alike, in mean distances between candidates.
_REACH = 3.0


def guided(problem: Problem[Candidate], start: Candidate) -> Candidate:
    judge, pool, asked = problem.judge, dict[Hashable, Candidate](), set[Hashable]()
    problem.energy(start)
    empty_rounds, taken, built = 0, 1, {start}
    while (history := judge.history()) and judge.progress() < 1 and empty_rounds < _MOST_EMPTY_ROUNDS:
        ranking = sorted(history, key=history.__getitem__)[:_MOST_FITTED]
        asked.update(judge.cost(candidate).key for candidate in history)
        wanted = len(built) + _DRAWS + 2 * (taken - 1)
        for _ in range(_TRIES * (wanted - len(built))):
            built.add(candidate := _draw(problem, ranking[:_LEADERS], list(pool.values())))
            if (cost := judge.cost(candidate)).allowed and cost.key not in asked:
                pool.setdefault(cost.key, candidate)
            if len(built) >= wanted:
                break
        if empty_rounds := 0 if pool else empty_rounds + 1:
            continue
        order = _by_promise(problem, {candidate: history[candidate] for candidate in ranking}, list(pool.values()))
        taken = len(judge.energies(Proposal(candidate, history[ranking[0]]) for candidate in order))
        asked.update(judge.cost(candidate).key for candidate in order[:taken])
        pool = {judge.cost(candidate).key: candidate for candidate in order[taken:][:_LARGEST_POOL]}
    return min(history, key=history.__getitem__, default=start)


def _draw(problem: Problem[Candidate], leaders: Sequence[Candidate], pool: Sequence[Candidate]) -> Candidate:
    """Under a tight limit few random candidates are feasible, but the pool's neighbours reach the rest."""
    space, rng, roll = problem.space, problem.rng, problem.rng.random()
    if roll < 0.15:
        return space.sample(rng)
    return space.mutate(rng.choice(pool if pool and roll < 0.45 else leaders), rng)


def _by_promise(
    problem: Problem[Candidate], energies: Mapping[Candidate, float], pool: Sequence[Candidate]
) -> list[Candidate]:
    """Highest upper bound first. Ranks stand in for the energies, so that one very poor network hides no difference."""
    from scipy.spatial.distance import cdist
    from scipy.special import ndtri

    candidates, count = [*energies, *pool], len(energies)
    values = np.array(list(energies.values()))
    ranks = ((values[:, None] < values).sum(axis=1) + (values[:, None] <= values).sum(axis=1) + 1) / 2
    merit = _standardised(ndtri(ranks / (count + 1)), count)
    size = _standardised(np.log([problem.judge.cost(candidate).size for candidate in candidates]), count)
    traits = _counts([Counter(problem.space.traits(candidate)) for candidate in candidates])
    distances = cdist(traits, traits[:count], "cityblock")
    covariance = np.exp(-distances / (_REACH * distances.mean() + 1e-9)) + _SIZE_DOUBT * np.outer(size, size[:count])
    prior = _SIZE_PRIOR * size * (1 if problem.favours_size else -1)
    weights = np.linalg.solve(covariance[:count] + _NOISE * np.eye(count), covariance[count:].T).T
    doubt = 1 + _SIZE_DOUBT * size[count:] ** 2 - (weights * covariance[count:]).sum(axis=1)
    bounds = prior[count:] + weights @ (merit - prior[:count]) + _OPTIMISM * np.sqrt(doubt.clip(0))
    # Rounding keeps the order of equals from hanging on the last bits of a sum.
    return [pool[index] for index in np.argsort(-bounds.round(9), kind="stable")]


def _standardised(values: np.ndarray, known: int) -> np.ndarray:
    return (values - values[:known].mean()) / (values.std() + 1e-9)


def _counts(rows: Sequence[Counter[Hashable]]) -> np.ndarray:
    columns = {trait: index for index, trait in enumerate(dict.fromkeys(trait for row in rows for trait in row))}
    table = np.zeros((len(rows), len(columns)))
    for counts, row in zip(table, rows, strict=True):
        counts[[columns[trait] for trait in row]] = list(row.values())
    return table
