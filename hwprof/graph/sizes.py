"""Shapes as users write them."""

import re
from collections.abc import Iterable

from hwprof.errors import InputError


def parse_sizes(text: str, example: str) -> tuple[int, ...]:
    sizes = re.split(r"\s*[x×,]\s*", text.strip().lower())
    if not all(re.fullmatch(r"[1-9][0-9]{0,11}", size) for size in sizes):
        raise InputError(f"{text!r} is not a list of positive sizes. Write it like {example}.")
    return tuple(map(int, sizes))


def format_sizes(sizes: Iterable[int]) -> str:
    return "x".join(map(str, sizes))


def parse_shapes(entries: list[str] | None) -> dict[str, tuple[int, ...]]:
    example, shapes = "--shape input=1x3x224x224", {}
    for entry in entries or ():
        name, _, sizes = entry.rpartition("=")
        if not name:
            raise InputError(f"--shape {entry} does not name an input. Write it like {example}.")
        if name in shapes:
            raise InputError(f"--shape is given twice for {name!r}. Give each input one shape.")
        shapes[name] = parse_sizes(sizes, example)
    return shapes
