"""Random sizes, distributed as in real networks."""

import math
from random import Random


def log_uniform(rng: Random, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def channels_near(rng: Random, wanted: float) -> int:
    """Mostly multiples of 8 to 64, with some powers of two and some that fit no vector lane."""
    step = rng.choices((1, 2, 4, 8, 16, 32, 64, 0), (1, 1, 1, 6, 4, 3, 2, 4))[0]
    if step == 0 or step > wanted * 1.5:
        return int(2 ** max(round(math.log2(wanted)), 3))
    return max(round(wanted / step), 1) * step


def image_size(rng: Random, low: int, high: int) -> tuple[int, int]:
    step = rng.choice((1, 8, 16, 32, 32))
    height = max(round(log_uniform(rng, low, high) / step), 1) * step
    if rng.random() < 0.7:
        return height, height
    return height, max(round(height * log_uniform(rng, 0.5, 2.5) / step), 1) * step


def batch_size(rng: Random) -> int:
    return rng.choices((1, 2, 3, 4, 8, 16), (40, 3, 1, 2, 2, 1))[0]
