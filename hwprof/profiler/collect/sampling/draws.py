"""Random sizes, distributed as in real networks."""

import math
from collections.abc import Mapping
from random import Random
from typing import TypeVar

_Choice = TypeVar("_Choice")

_POWER_OF_TWO = 0
# What a channel count is a multiple of, with its weight.
_CHANNEL_STEPS = {1: 1, 2: 1, 4: 1, 8: 6, 16: 4, 32: 3, 64: 2, _POWER_OF_TWO: 4}
_BATCH_SIZES = {1: 40, 2: 3, 3: 1, 4: 2, 8: 2, 16: 1}
_SQUARE_IMAGE_SHARE = 0.7


def weighted_choice(rng: Random, weights: Mapping[_Choice, float]) -> _Choice:
    """Returns one of the keys, each with a chance in proportion to its weight."""
    return rng.choices(list(weights), list(weights.values()))[0]


def log_uniform(rng: Random, low: float, high: float) -> float:
    """Returns a number between `low` and `high` whose logarithm is uniform."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def nearest_multiple(value: float, step: int) -> int:
    """Returns the positive multiple of `step` that is nearest to `value`."""
    return max(round(value / step), 1) * step


def channels_near(rng: Random, wanted: float) -> int:
    """Returns a channel count near `wanted`.

    Most are multiples of 8 to 64, some are powers of two, and some fit no vector lane.
    """
    step = weighted_choice(rng, _CHANNEL_STEPS)
    if step == _POWER_OF_TWO or step > wanted * 1.5:
        return int(2 ** max(round(math.log2(wanted)), 3))
    return nearest_multiple(wanted, step)


def image_size(rng: Random, low: int, high: int) -> tuple[int, int]:
    """Returns a height between about `low` and `high`, and a width that is mostly the same."""
    step = rng.choice((1, 8, 16, 32, 32))
    height = nearest_multiple(log_uniform(rng, low, high), step)
    if rng.random() < _SQUARE_IMAGE_SHARE:
        return height, height
    return height, nearest_multiple(height * log_uniform(rng, 0.5, 2.5), step)


def batch_size(rng: Random) -> int:
    """Returns a batch size, which is mostly 1."""
    return weighted_choice(rng, _BATCH_SIZES)
