"""FastStereoNet's scheduler, which finds the temperatures that annealing starts and ends at.

The paper runs ten new trainings at each temperature that it tries. Here each is tried on the changes of energy that
the search has already paid for.
"""

import math
import statistics
from collections.abc import Sequence

# The ratio between one temperature that is tried and the next.
_FACTOR = 1.5
# The share of all moves that the highest temperature accepts.
_HOT_ACCEPTANCE = 0.98
# However few steps are left, the highest temperature accepts this share of the rises.
_LEAST_HOT_RISE_ACCEPTANCE = 0.2
# The rises that the lowest temperature may be expected to accept in one trial of it.
_MOST_COLD_RISES = 0.5
# The paper's steps in one trial of a temperature, and in all of annealing.
_PAPER_TRIAL_STEPS = 10
_PAPER_ANNEALING_STEPS = 200


def schedule(changes: Sequence[float], steps: float) -> tuple[float, float]:
    """Returns the highest and the lowest temperature, for about `steps` steps of annealing.

    The highest accepts 98% of the moves. With fewer steps than the paper's there is no time to come back from a random
    walk, so it accepts fewer of the rises. At the lowest, a trial most likely accepts none, so nothing improves again.

    Args:
        changes: Changes of energy from parent to child. At least one must be other than zero.
        steps: About how many steps annealing will take.
    """
    rises = [change for change in changes if change > 0]
    if rises:
        falling_share = 1 - len(rises) / len(changes)
    else:
        # The falls then tell how large a rise would be.
        rises = [-change for change in changes if change]
        falling_share = 0

    def rise_acceptance(temperature: float) -> float:
        return statistics.fmean(math.exp(-rise / temperature) for rise in rises)

    # Falls are always accepted, so the rises make up the rest.
    wanted = (_HOT_ACCEPTANCE - falling_share) / (1 - falling_share)
    wanted = max(wanted * min(steps / _PAPER_ANNEALING_STEPS, 1), _LEAST_HOT_RISE_ACCEPTANCE)
    highest = abs(next(change for change in changes if change))
    while rise_acceptance(highest) > wanted:
        highest = _two_figures(highest / _FACTOR)
    while rise_acceptance(highest) < wanted:
        highest = _two_figures(highest * _FACTOR)
    lowest = highest
    while rise_acceptance(lowest) * _PAPER_TRIAL_STEPS > _MOST_COLD_RISES:
        lowest = _two_figures(lowest / _FACTOR)
    return highest, lowest


def _two_figures(value: float) -> float:
    return float(f"{value:.2g}")
