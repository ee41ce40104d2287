"""FastStereoNet's scheduler, which finds the temperatures that annealing starts and ends at.

The paper runs ten new trainings at each temperature that it tries. Here each is tried on the changes of energy that
the search has already paid for.
"""

import math
import statistics
from collections.abc import Sequence

_FACTOR = 1.5
_ACCEPTANCE = 0.98
# The paper's steps in one trial of a temperature, and in all of annealing.
_RUN_STEPS, _PAPERS_STEPS = 10, 200


def schedule(changes: Sequence[float], steps: float) -> tuple[float, float]:
    """The highest and the lowest temperature, for about `steps` steps. Some change must be other than zero.

    The highest accepts 98% of the moves. With fewer steps than the paper's there is no time to come back from a random
    walk, so it accepts fewer of the rises. At the lowest, a run most likely accepts none, so nothing improves again.
    """
    rises = [change for change in changes if change > 0] or [-change for change in changes if change]
    falling = 1 - len(rises) / len(changes) if max(changes) > 0 else 0

    def rises_accepted(temperature: float) -> float:
        return statistics.fmean(math.exp(-rise / temperature) for rise in rises)

    wanted = max((_ACCEPTANCE - falling) / (1 - falling) * min(steps / _PAPERS_STEPS, 1), 0.2)
    temperature = abs(next(change for change in changes if change))
    while rises_accepted(temperature) > wanted:
        temperature = _two_figures(temperature / _FACTOR)
    while rises_accepted(temperature) < wanted:
        temperature = _two_figures(temperature * _FACTOR)
    highest = temperature
    while rises_accepted(temperature) * _RUN_STEPS > 0.5:
        temperature = _two_figures(temperature / _FACTOR)
    return highest, temperature


def _two_figures(value: float) -> float:
    return float(f"{value:.2g}")
