"""Shapes, and the values of inputs, as users write them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from os import PathLike
from typing import Any

from hwprof.errors import InputError

# An input's shape by the input's name, or one size by the name of an axis.
GivenShapes = Mapping[str, Sequence[int] | int]
# By the name of an input, one number for all of its elements, or one for each.
GivenValues = Mapping[str, Sequence[float] | float]

_SHAPE_EXAMPLE = "--shape input=1x3x224x224, or for an axis --shape sequence=128"
_VALUE_EXAMPLE = "--value rate=16000"
_TRUTH_VALUES = {"true": 1, "false": 0}


@dataclass(frozen=True)
class FileToTime:
    """An ONNX file, with the shapes and the values of its inputs where it leaves those open."""

    path: str | PathLike[str]
    shapes: GivenShapes = field(default_factory=dict)
    values: GivenValues = field(default_factory=dict)


def parse_sizes(text: str, example: str, allow_zero: bool = False) -> tuple[int, ...]:
    """Returns the sizes in text like "1x3x224x224" or "375, 1242". The error for other text shows `example`."""
    sizes = re.split(r"\s*[x×,]\s*", text.strip().lower())
    if not all(re.fullmatch(r"[1-9][0-9]{0,11}", size) or (allow_zero and size == "0") for size in sizes):
        raise InputError(
            f"{text!r} is not a list of {'' if allow_zero else 'positive '}sizes. Write it like {example}."
        )
    return tuple(map(int, sizes))


def format_sizes(sizes: Iterable[int]) -> str:
    """Returns sizes as text like "1x3x224x224"."""
    return "x".join(map(str, sizes))


def as_shape(given: Sequence[int] | int) -> tuple[int, ...]:
    """Returns one entry of `GivenShapes` as a tuple, or raises `InputError` unless it holds sizes."""
    sizes = _entries(given)
    if not all(isinstance(size, Integral) and int(size) >= 0 for size in sizes):
        raise InputError(f"{given!r} is not a shape. Give whole numbers, like (1, 3, 224, 224).")
    return tuple(map(int, sizes))


def parse_shapes(entries: list[str] | None) -> dict[str, tuple[int, ...]]:
    """Returns the sizes that the values of --shape give, by the name of an input or an axis."""
    texts = _by_name(entries, "--shape", _SHAPE_EXAMPLE)
    return {name: parse_sizes(text, _SHAPE_EXAMPLE, allow_zero=True) for name, text in texts.items()}


def parse_values(entries: list[str] | None) -> dict[str, tuple[float, ...]]:
    """Returns the numbers that the values of --value give, by the input's name."""
    texts = _by_name(entries, "--value", _VALUE_EXAMPLE)
    return {name: tuple(map(_number, text.split(","))) for name, text in texts.items()}


def as_options(shapes: GivenShapes, values: GivenValues) -> list[str]:
    """Returns the words of a command line that give these shapes and values."""
    words = []
    for name, shape in shapes.items():
        words += ["--shape", f"{name}={format_sizes(as_shape(shape))}"]
    for name, numbers in values.items():
        words += ["--value", f"{name}={','.join(map(str, _entries(numbers)))}"]
    return words


def _entries(given: Any) -> tuple[Any, ...]:
    """Returns a number, a sequence or one of NumPy's arrays as a tuple."""
    if hasattr(given, "ravel"):
        return tuple(given.ravel().tolist())
    return tuple(given) if isinstance(given, Iterable) else (given,)


def _by_name(entries: list[str] | None, option: str, example: str) -> dict[str, str]:
    texts = {}
    for entry in entries or ():
        name, _, text = entry.rpartition("=")
        if not name:
            raise InputError(f"{option} {entry} does not name an input. Write it like {example}.")
        if name in texts:
            raise InputError(f"{option} is given twice for {name!r}. Give it once for each.")
        texts[name] = text
    return texts


def _number(text: str) -> float:
    text = text.strip().lower()
    try:
        return int(text) if text.lstrip("-").isdecimal() else float(_TRUTH_VALUES.get(text, text))
    except ValueError as error:
        raise InputError(f"{text!r} is not a number. Write it like {_VALUE_EXAMPLE}.") from error
