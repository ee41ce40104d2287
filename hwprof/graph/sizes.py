"""Shapes as users write them."""

import re
from collections.abc import Iterable

from hwprof.errors import InputError

_SHAPE_EXAMPLE = "--shape input=1x3x224x224"


def parse_sizes(text: str, example: str) -> tuple[int, ...]:
    """Returns the sizes in text like "1x3x224x224" or "375, 1242". The error for other text shows `example`."""
    sizes = re.split(r"\s*[x×,]\s*", text.strip().lower())
    if not all(re.fullmatch(r"[1-9][0-9]{0,11}", size) for size in sizes):
        raise InputError(f"{text!r} is not a list of positive sizes. Write it like {example}.")
    return tuple(map(int, sizes))


def format_sizes(sizes: Iterable[int]) -> str:
    """Returns sizes as text like "1x3x224x224"."""
    return "x".join(map(str, sizes))


def parse_shapes(entries: list[str] | None) -> dict[str, tuple[int, ...]]:
    """Returns the shapes that the values of --shape give, by the input's name."""
    shapes = {}
    for entry in entries or ():
        name, _, sizes = entry.rpartition("=")
        if not name:
            raise InputError(f"--shape {entry} does not name an input. Write it like {_SHAPE_EXAMPLE}.")
        if name in shapes:
            raise InputError(f"--shape is given twice for {name!r}. Give each input one shape.")
        shapes[name] = parse_sizes(sizes, _SHAPE_EXAMPLE)
    return shapes
