"""`SearchSpace`, in which a user defines a search, and the adapter through which strategies see it."""

import json
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import onnx

from hwprof.errors import InputError
from hwprof.graph.graph import Graph
from hwprof.graph.onnx_io.inputs import DynamicSizesError
from hwprof.graph.onnx_io.reader import from_onnx
from hwprof.nas.tasks.custom.user_code import as_network, call_user_code
from hwprof.zoo.space import Element, NoNetworkError, Space

_RANDOM_STARTS = 20
# Near a limit, one choice can grow only if another shrinks, so this share of the mutations changes two.
_SECOND_CHANGE_SHARE = 0.5


@dataclass(frozen=True, kw_only=True)
class SearchSpace:
    """A search problem of your own, to give to `hwprof.search`. A candidate is a value that JSON can hold.

    Give either `choices` or `sample`.

    Args:
        build: `build(candidate)` returns an ONNX model of fixed sizes, as a `ModelProto`, bytes or a path; or None if
            the choices do not go together. It is called many times for each score, so keep it quick.
        score: `score(candidate)` returns an accuracy from 0 to 1, or a tuple of that and the trained model.
            Candidates over a limit never reach it.
        choices: A list of values for each name, from small to large. A candidate is then a dictionary with one of the
            values for each name.
        sample: `sample(rng)` draws a candidate of any shape. It must draw only from `rng`, a `random.Random`, or the
            search cannot resume.
        mutate: `mutate(candidate, rng)` returns a neighbour. Without it, a neighbour differs in one or two `choices`,
            or is a new draw of `sample`.

    Raises:
        InputError: If a function is missing, if both or neither of `choices` and `sample` are given, or if a name's
            choices are not a list of values that JSON can hold.
    """

    build: Callable[[Any], Any]
    score: Callable[[Any], Any]
    choices: Mapping[str, Sequence[Any]] | None = None
    sample: Callable[[Random], Any] | None = None
    mutate: Callable[[Any, Random], Any] | None = None

    def __post_init__(self) -> None:
        if not (callable(self.build) and callable(self.score)) or bool(self.choices) == callable(self.sample):
            raise InputError("A SearchSpace needs the functions `build` and `score`, and either `choices` or `sample`.")
        for name, values in (self.choices or {}).items():
            is_list = isinstance(values, Sequence) and not isinstance(values, str)
            if not (isinstance(name, str) and is_list and values):
                raise InputError(f"`choices` needs a list of values for each name, but has {name!r}: {values!r}.")
            _to_json(list(values))  # Raises for what JSON cannot hold.


class CustomSpace(Space[str]):
    """A user's `SearchSpace` as a `Space`. Candidates must be hashable, so each is held as its JSON text."""

    def __init__(self, user_space: SearchSpace, seed: int) -> None:
        self._user_space = user_space
        self._seed = seed
        # Each name's values as JSON text, without repeats.
        self.choices = {
            name: list(dict.fromkeys(map(_to_json, values))) for name, values in (user_space.choices or {}).items()
        }

    def sample(self, rng: Random) -> str:
        if self._user_space.sample:
            return _to_json(call_user_code("`sample`", self._user_space.sample, rng))
        return _join_choices({name: rng.choice(values) for name, values in self.choices.items()})

    def mutate(self, candidate: str, rng: Random) -> str:
        """Returns the user's mutation, or else changes one or two choices, or else draws a new candidate."""
        if self._user_space.mutate:
            return _to_json(call_user_code("`mutate`", self._user_space.mutate, json.loads(candidate), rng))
        changeable = [name for name, values in self.choices.items() if len(values) > 1]
        if not changeable:
            return self.sample(rng)
        chosen = _split_choices(candidate)
        changes = 2 if rng.random() < _SECOND_CHANGE_SHARE else 1
        for name in rng.sample(changeable, min(changes, len(changeable))):
            chosen[name] = rng.choice([value for value in self.choices[name] if value != chosen[name]])
        return _join_choices(chosen)

    def build(self, candidate: str) -> onnx.ModelProto | Graph:
        """Returns the network that the user's `build` makes, or raises `NoNetworkError` if that gives None."""
        model = call_user_code("`build`", self._user_space.build, json.loads(candidate))
        if model is None:
            raise NoNetworkError
        return as_network(model, "`build`")

    def to_graph(self, candidate: str) -> Graph:
        try:
            network = self.build(candidate)
            return network if isinstance(network, Graph) else from_onnx(network).graph
        except InputError as error:
            problem = "An input has dynamic sizes" if isinstance(error, DynamicSizesError) else str(error).rstrip(".")
            advice = "`build` must give a model of fixed sizes, or None for choices that do not go together."
            raise InputError(f"Cannot build {candidate}. {problem}. {advice}") from error

    def parse(self, text: str) -> str:
        return text

    def starts(self) -> list[str]:
        """Returns the smallest and the largest candidate of the `choices`, if there are any, and some random ones."""
        starts = []
        if self.choices:
            starts.append(_join_choices({name: values[0] for name, values in self.choices.items()}))
            starts.append(_join_choices({name: values[-1] for name, values in self.choices.items()}))
        rng = Random(self._seed)
        return starts + [self.sample(rng) for _ in range(_RANDOM_STARTS)]

    def identity(self, candidate: str, graph: Graph) -> Hashable:
        """Returns the candidate itself: a choice such as the learning rate changes the score, and not the graph."""
        return candidate

    def traits(self, candidate: str) -> Iterable[Hashable]:
        """Returns each value in the candidate, with its path.

        A chosen number also gets a trait for each value that is listed before it, so that near numbers are more alike.
        """
        traits = list(_leaves(json.loads(candidate)))
        chosen = _split_choices(candidate) if self.choices else {}
        for name, value in chosen.items():
            is_number = value[-1].isdigit()  # No other JSON text ends in a digit.
            if is_number and value in self.choices.get(name, ()):
                traits += [(name, rank) for rank in range(self.choices[name].index(value))]
        return traits

    def elements(self) -> list[Element]:
        """Returns every choice but each name's first, which counts as its empty position."""
        return [Element(name, value) for name, values in self.choices.items() for value in values[1:]]

    def grown(self, candidate: str, element: Element) -> str:
        return _join_choices(_split_choices(candidate) | {str(element.position): str(element.choice)})


def _split_choices(candidate: str) -> dict[str, str]:
    """Returns the JSON text of each name's value in a candidate."""
    return {name: _to_json(value) for name, value in json.loads(candidate).items()}


def _join_choices(chosen: Mapping[str, str]) -> str:
    """The inverse of `_split_choices`."""
    return _to_json({name: json.loads(value) for name, value in chosen.items()})


def _to_json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"A candidate may hold only numbers, text, lists and dictionaries ({error}). Use names for other things."
        ) from error


def _leaves(value: Any, path: tuple[Any, ...] = ()) -> Iterator[Hashable]:
    """Yields each plain value in nested lists and dictionaries, after the keys and indices that lead to it."""
    if isinstance(value, dict | list):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        for key, part in parts:
            yield from _leaves(part, (*path, key))
    else:
        yield path, value
