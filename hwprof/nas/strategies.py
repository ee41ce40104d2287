"""Search strategies. They see candidates and energies, and know nothing of tasks or devices."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Generic

from hwprof.nas.space import Candidate, Space

_HISTORY = 5
_FEWEST_STEPS, _MOST_STEPS, _IDLE_SHARE = 100, 300, 0.02
_LAHC_SHARE = 0.5
_COOLING = 0.02
_FALLBACK_RISE = 0.1


@dataclass
class Problem(Generic[Candidate]):
    """`energy` gives None for a candidate that is infeasible, or that cannot come under the ceiling that it is given.

    `progress` is the share of the budget that is spent.
    """

    space: Space[Candidate]
    energy: Callable[[Candidate, float], float | None]
    progress: Callable[[], float]
    rng: Random
    rises: list[float] = field(default_factory=list)


def late_acceptance(problem: Problem[Candidate], start: Candidate, until: float = 1.0) -> Candidate:
    """Late acceptance hill climbing: a candidate must beat the current energy, or that of some steps ago."""
    current = best = start
    energy = lowest = _energy_of_start(problem, start)
    history, step, idle = [energy] * _HISTORY, 0, 0
    while problem.progress() < until and step < _MOST_STEPS and (step < _FEWEST_STEPS or idle <= _IDLE_SHARE * step):
        slot, child = step % _HISTORY, problem.space.mutate(current, problem.rng)
        child_energy = problem.energy(child, max(history[slot], energy))
        if child_energy is None:
            continue
        if energy < child_energy < math.inf:
            problem.rises.append(child_energy - energy)
        step, idle = step + 1, 0 if child_energy < energy else idle + 1
        if child_energy < history[slot] or child_energy <= energy:
            current, energy = child, child_energy
        history[slot] = min(history[slot], energy)
        if energy < lowest:
            best, lowest = current, energy
    return best


def anneal(problem: Problem[Candidate], start: Candidate) -> Candidate:
    """Simulated annealing over the rest of the budget, from a heat that accepts half of the typical rises seen."""
    current = best = start
    energy = lowest = _energy_of_start(problem, start)
    typical_rise = statistics.median(problem.rises or [_FALLBACK_RISE * energy])
    begun = problem.progress()
    while (progress := problem.progress()) < 1:
        temperature = typical_rise / math.log(2) * _COOLING ** ((progress - begun) / (1 - begun))
        # Metropolis's rule with its dice thrown first, so that a hopeless candidate is never trained.
        ceiling = energy + temperature * problem.rng.expovariate(1)
        child = problem.space.mutate(current, problem.rng)
        child_energy = problem.energy(child, ceiling)
        if child_energy is not None and child_energy <= ceiling:
            current, energy = child, child_energy
            if energy < lowest:
                best, lowest = current, energy
    return best


def late_acceptance_then_anneal(problem: Problem[Candidate], start: Candidate) -> Candidate:
    return anneal(problem, late_acceptance(problem, start, _LAHC_SHARE))


def _energy_of_start(problem: Problem[Candidate], start: Candidate) -> float:
    energy = problem.energy(start, math.inf)
    return math.inf if energy is None else energy


STRATEGIES = {"lahc+sa": late_acceptance_then_anneal, "lahc": late_acceptance, "sa": anneal}
