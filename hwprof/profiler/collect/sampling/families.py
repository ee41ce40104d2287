"""The families of random networks that `collect` draws from."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

from hwprof.errors import InputError
from hwprof.graph.graph import Graph
from hwprof.profiler.collect.sampling.excerpts import random_excerpt
from hwprof.profiler.collect.sampling.networks import random_cnn, random_rcnet, random_stereo
from hwprof.profiler.collect.sampling.operators import random_operators
from hwprof.profiler.collect.sampling.transformers import random_transformer


class Family(NamedTuple):
    """One source of random networks.

    Attributes:
        draw: Returns a random network.
        share: Its share of the draws when neither --space nor --like is given.
        large_share: The share of its draws that are large, so that caches overflow as in real networks. The rest are
            quick, so that there are many.
        lone_share: The share of its draws from which one kernel is taken, and timed as a model of its own.
        other_names: Further values of --space that mean this family.
    """

    draw: Callable[[Random], Graph]
    share: float
    large_share: float = 0.12
    lone_share: float = 0.35
    other_names: tuple[str, ...] = ()


FAMILIES = {
    "published": Family(random_excerpt, share=0.52, lone_share=0),
    "cnn": Family(random_cnn, share=0.24),
    "operators": Family(random_operators, share=0.13, large_share=0, lone_share=0),
    "stereo": Family(random_stereo, share=0.08, large_share=0.3),
    "transformer": Family(random_transformer, share=0.03),
    "rcnet": Family(random_rcnet, share=0, other_names=("rcnet-small",)),
}


def family_name(space: str) -> str:
    """Returns the name of the family that a value of --space means, or raises `InputError`."""
    for name, family in FAMILIES.items():
        if space == name or space in family.other_names:
            return name
    raise InputError(f"Unknown space {space!r}. Choose --space from: {', '.join(FAMILIES)}.")
