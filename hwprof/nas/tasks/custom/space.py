"""A user's own search space, and how strategies see it."""

import json
import sys
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from random import Random
from typing import Any

import onnx

from hwprof.errors import InputError
from hwprof.graph.graph import Graph
from hwprof.graph.onnx_io.inputs import DynamicSizesError
from hwprof.graph.onnx_io.reader import from_onnx
from hwprof.zoo.space import Element, NoNetworkError, Space

_DRAWN_STARTS = 20
_SECOND_CHANGE_SHARE = 0.5


@dataclass(frozen=True, kw_only=True)
class SearchSpace:
    """A search problem of your own. A candidate is a value that JSON can hold.

    With `choices`, it is a dictionary with one of the listed values for each name. List each from small to large.
    Otherwise `sample(rng)` draws one, and `mutate(candidate, rng)`, if given, returns a neighbour.
    `build(candidate)` returns an ONNX model, its bytes or its path, or None if the choices do not go together.
    `score(candidate)` returns an accuracy from 0 to 1, or that and the trained model.
    """

    build: Callable[[Any], Any]
    score: Callable[[Any], Any]
    choices: Mapping[str, Sequence[Any]] | None = None
    sample: Callable[[Random], Any] | None = None
    mutate: Callable[[Any, Random], Any] | None = None

    def __post_init__(self) -> None:
        if not (callable(self.build) and callable(self.score) and bool(self.choices) != callable(self.sample)):
            raise InputError("A SearchSpace needs the functions `build` and `score`, and either `choices` or `sample`.")
        for name, values in (self.choices or {}).items():
            if not isinstance(name, str) or isinstance(values, str) or not isinstance(values, Sequence) or not values:
                raise InputError(f"`choices` needs a list of values for each name, but has {name!r}: {values!r}.")
            _as_text(list(values))


class UserCodeError(InputError):
    """A user's function raised."""


def call(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """What it prints goes to standard error, where it cannot break the output of --json."""
    try:
        with redirect_stdout(sys.stderr):
            return function(*arguments)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        own = [frame for frame in frames if frame.filename == frames[0].filename]
        place = "".join(f" at line {frame.lineno} of {Path(frame.filename).name}" for frame in own[-1:])
        raise UserCodeError(f"{name} raised {type(error).__name__}{place}: {error}") from error


def as_network(model: Any, maker: str) -> onnx.ModelProto | Graph:
    if isinstance(model, onnx.ModelProto | Graph):
        return model
    if not isinstance(model, bytes | str | PathLike):
        raise UserCodeError(
            f"{maker} gave a value of type {type(model).__name__}. Export it, and return the ONNX bytes or path"
        )
    read = onnx.load_from_string if isinstance(model, bytes) else onnx.load
    return call(f"Reading the model that {maker} gave", read, model)


class CustomSpace(Space[str]):
    """Its candidates are JSON text."""

    def __init__(self, own: SearchSpace, seed: int) -> None:
        self._own, self._seed = own, seed
        self.choices = {
            name: list(dict.fromkeys(map(_as_text, values))) for name, values in (own.choices or {}).items()
        }

    def sample(self, rng: Random) -> str:
        if self._own.sample:
            return _as_text(call("`sample`", self._own.sample, rng))
        return self._written({name: rng.choice(values) for name, values in self.choices.items()})

    def mutate(self, candidate: str, rng: Random) -> str:
        """Near a limit, one choice can grow only if another shrinks, so half of the mutations change two."""
        if self._own.mutate:
            return _as_text(call("`mutate`", self._own.mutate, json.loads(candidate), rng))
        if not (names := [name for name, values in self.choices.items() if len(values) > 1]):
            return self.sample(rng)
        chosen = self._read(candidate)
        for name in rng.sample(names, min(1 + (rng.random() < _SECOND_CHANGE_SHARE), len(names))):
            chosen[name] = rng.choice([value for value in self.choices[name] if value != chosen[name]])
        return self._written(chosen)

    def build(self, candidate: str) -> onnx.ModelProto | Graph:
        if (model := call("`build`", self._own.build, json.loads(candidate))) is None:
            raise NoNetworkError
        return as_network(model, "`build`")

    def to_graph(self, candidate: str) -> Graph:
        try:
            return network if isinstance(network := self.build(candidate), Graph) else from_onnx(network).graph
        except InputError as error:
            cure = "`build` must give a model of fixed sizes, or None for choices that do not go together."
            problem = "An input has dynamic sizes" if isinstance(error, DynamicSizesError) else str(error).rstrip(".")
            raise InputError(f"Cannot build {candidate}. {problem}. {cure}") from error

    def parse(self, text: str) -> str:
        return text

    def starts(self) -> list[str]:
        rng = Random(self._seed)
        ends = [self._written({name: values[end] for name, values in self.choices.items()}) for end in (0, -1)]
        return ends * bool(self.choices) + [self.sample(rng) for _ in range(_DRAWN_STARTS)]

    def identity(self, candidate: str, graph: Graph) -> Hashable:
        """A choice such as the learning rate changes the score, and not the graph."""
        return candidate

    def traits(self, candidate: str) -> Iterable[Hashable]:
        """Numbers also count all that are listed before them, so that near ones are more alike."""
        chosen = self._read(candidate) if self.choices else {}
        ranks = {name: self.choices[name].index(v) for name, v in chosen.items() if v in self.choices.get(name, ())}
        ordered = [(name, rank) for name, last in ranks.items() if chosen[name][-1].isdigit() for rank in range(last)]
        return [*_leaves(json.loads(candidate)), *ordered]

    def elements(self) -> list[Element]:
        """A name's first value counts as its empty position."""
        return [Element(name, value) for name, values in self.choices.items() for value in values[1:]]

    def grown(self, candidate: str, element: Element) -> str:
        return self._written(self._read(candidate) | {str(element.position): str(element.choice)})

    @staticmethod
    def _read(candidate: str) -> dict[str, str]:
        return {name: _as_text(value) for name, value in json.loads(candidate).items()}

    @staticmethod
    def _written(chosen: Mapping[str, str]) -> str:
        return _as_text({name: json.loads(value) for name, value in chosen.items()})


def _as_text(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"A candidate may hold only numbers, text, lists and dictionaries ({error}). Use names for other things."
        ) from error


def _leaves(value: Any, path: tuple[Any, ...] = ()) -> Iterator[Hashable]:
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(part, (*path, key))
    else:
        yield path, value
