"""How a tower is trained."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from hwprof.errors import InputError


@dataclass(frozen=True)
class Recipe:
    """A batch has `batch` crops, each with a target for `rows` × `columns` pixels.

    `decay` gives the share of `rate` that is left, by the share of the training that is done.
    Weights that are trained already get `inherited_share` of it, since all of it would wipe out much that they know.
    """

    batch: int
    rows: int
    columns: int
    optimiser: str
    settings: dict[str, float]
    rate: float
    decay: Callable[[float], float]
    warm_up_updates: int = 1
    inherited_share: float = 1.0
    augments: bool = False
    edge_filters: bool = False


def _cosine(done: float) -> float:
    return (1 + math.cos(math.pi * done)) / 2


def _fifths(done: float) -> float:
    return 0.2 ** ((done >= 0.6) + (done >= 0.8))


FAST = Recipe(4, 8, 128, "Adam", {"beta_2": 0.99}, 0.008, _cosine, 5, 0.5, augments=True, edge_filters=True)
# FastStereoNet's Table III.
PAPER = Recipe(128, 1, 1, "Adagrad", {}, 0.01, _fifths)
RECIPES = {"fast": FAST, "paper": PAPER}


def choose_recipe(name: str) -> Recipe:
    if name.lower() not in RECIPES:
        raise InputError(f"Unknown recipe {name!r}. Choose --recipe from: {', '.join(RECIPES)}.")
    return RECIPES[name.lower()]
