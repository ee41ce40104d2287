"""How an optimiser's rate moves through a training."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from hwprof.errors import InputError


@dataclass(frozen=True)
class Schedule:
    """`decay` gives the share of `rate` that is left, by the share of the training that is done.

    Weights that are trained already get `inherited_share` of it, since all of it would wipe out much that they know.
    """

    optimiser: str
    settings: dict[str, Any]
    rate: float
    decay: Callable[[float], float]
    warm_up_updates: int = 1
    inherited_share: float = 1.0


_Recipe = TypeVar("_Recipe", bound=Schedule)


def cosine(done: float) -> float:
    return (1 + math.cos(math.pi * done)) / 2


def choose_recipe(name: str, recipes: Mapping[str, _Recipe]) -> _Recipe:
    if name.lower() not in recipes:
        raise InputError(f"Unknown recipe {name!r}. Choose --recipe from: {', '.join(recipes)}.")
    return recipes[name.lower()]
