"""The optimiser of a training, and how its learning rate changes on the way."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from hwprof.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """An optimiser and its learning rate. A task's recipe extends it with how batches are made.

    Attributes:
        optimiser: The name of a class in `keras.optimizers`.
        settings: Its arguments besides the learning rate.
        rate: The highest learning rate.
        decay: Gives the share of `rate` that is left, from the share of the training that is done.
        warm_up_updates: The rate rises linearly over this many updates.
        inherited_share: The share of `rate` for a network that starts from trained weights, since all of it would wipe
            out much that they know.
    """

    optimiser: str
    settings: dict[str, Any]
    rate: float
    decay: Callable[[float], float]
    warm_up_updates: int = 1
    inherited_share: float = 1.0


_Recipe = TypeVar("_Recipe", bound=Schedule)


def cosine_decay(done: float) -> float:
    """Returns the share of the learning rate that is left, which falls from 1 to 0 along half a cosine wave."""
    return (1 + math.cos(math.pi * done)) / 2


def choose_recipe(name: str, recipes: Mapping[str, _Recipe]) -> _Recipe:
    """Returns the one of a task's recipes that --recipe names."""
    if name.lower() not in recipes:
        raise InputError(f"Unknown recipe {name!r}. Choose --recipe from: {', '.join(recipes)}.")
    return recipes[name.lower()]
