"""The limits of a search, and what each candidate costs."""

import math
import re
import shlex
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from random import Random
from typing import Any, Generic, NamedTuple

from hwprof.errors import InputError
from hwprof.graph.graph import Graph
from hwprof.nas.tasks.base import Task
from hwprof.predictors.gate import Gate
from hwprof.predictors.model.latency import LatencyModel
from hwprof.profile import IMPORTED
from hwprof.zoo.space import Candidate, NoNetworkError, Space

_COVERAGE_SAMPLES = 10
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "b": 10**9}


def parse_count(count: str | float | None, option: str) -> int | None:
    if count is None:
        return None
    match = re.fullmatch(r"(\d{1,15}(?:\.\d*)?(?:e\+?\d\d?)?)\s*([kmgb]?)", str(count).strip().lower())
    if not match or (value := round(float(match[1]) * _MULTIPLES[match[2]])) < 1:
        raise InputError(f"{option} {count} is not a positive count. Write it like 2400000, 300k or 2.4M.")
    return value


@dataclass(frozen=True)
class Limits:
    """They hold together."""

    gate: Gate = field(default_factory=Gate)
    parameters: int | None = None
    macs: int | None = None

    @property
    def given(self) -> dict[str, float]:
        limits = {"--max-latency": self.gate.max_latency_ms, "--max-params": self.parameters, "--max-macs": self.macs}
        return {option: limit for option, limit in limits.items() if limit is not None}


class Cost(NamedTuple):
    """`key` is equal for candidates that are one network. `load` is the largest share that it takes of any limit.

    With its perfect `accuracy`, its energy is the lowest that the candidate could reach.
    """

    key: Hashable
    latency_ms: float
    macs: int
    parameters: int
    load: float
    allowed: bool
    accuracy: float = 1.0

    @property
    def size(self) -> float:
        return self.load or self.latency_ms


_NO_NETWORK = Cost(None, math.inf, 0, 0, math.inf, False)


class Costs(Generic[Candidate]):
    """Builds and prices each candidate once."""

    def __init__(
        self,
        space: Space[Candidate],
        limits: Limits,
        latency_ms: Callable[[Graph], float],
        passes_gate: Callable[[Graph], bool] = lambda graph: True,
    ) -> None:
        """`passes_gate` adds what the latency alone cannot show: the interval, and the doubtful parts."""
        self._space, self._limits, self._latency_ms, self._passes_gate = space, limits.given, latency_ms, passes_gate
        self._by_candidate: dict[Candidate, Cost] = {}
        self._by_identity: dict[Hashable, Cost] = {}

    @property
    def over_limit(self) -> int:
        return sum(not cost.allowed for cost in self._by_identity.values())

    def of(self, candidate: Candidate) -> Cost:
        if candidate not in self._by_candidate:
            try:
                graph = self._space.to_graph(candidate)
            except NoNetworkError:
                return self._by_candidate.setdefault(candidate, _NO_NETWORK)
            if (identity := self._space.identity(candidate, graph)) not in self._by_identity:
                self._by_identity[identity] = self._price(graph)
            self._by_candidate[candidate] = self._by_identity[identity]
        return self._by_candidate[candidate]

    def _price(self, graph: Graph) -> Cost:
        costs = self._latency_ms(graph), graph.macs, graph.learned_parameters
        taken = dict(zip(("--max-latency", "--max-macs", "--max-params"), costs, strict=True))
        load = max((taken[option] / limit for option, limit in self._limits.items()), default=0)
        return Cost(len(self._by_identity), *costs, load, load <= 1 and self._passes_gate(graph))


def costs_for(task: Task[Any], latency_model: LatencyModel, limits: Limits) -> Costs[Any]:
    """A search would drift to what the predictor wrongly finds cheap, so gaps are refused unless the gate allows."""
    space, gate, profile = task.space, limits.gate, latency_model.parameters.profile
    plain = _graphs(space, space.starts(), 1)
    if profile.kind == IMPORTED and not gate.allow_unknown:
        samples = _graphs(space, [space.sample(Random(draw)) for draw in range(_COVERAGE_SAMPLES)], _COVERAGE_SAMPLES)
        if strange := next((graph for graph in (*plain, *samples) if not latency_model.covers(graph)), None):
            missing = ", ".join(latency_model.predict(strange).unknown_operators)
            raise InputError(
                f"Predictor {profile.name!r} does not cover this space: it has no rows for "
                f"{missing or 'networks of these shapes'}. Collect on the "
                "device, or import measurements of such networks, or pass --force to search on guessed latencies."
            )
    if (
        gate.has_limit
        and not gate.allow_unknown
        and plain
        and (unknown := latency_model.predict(plain[0]).unknown_operators)
    ):
        device = shlex.quote(profile.name)
        raise InputError(
            f"--max-latency cannot be kept, since the table has no rows for {', '.join(unknown)}. "
            f"Run `hwprof collect --device {device} {task.sampling}`, then `hwprof fit --device {device}`."
        )
    return Costs(
        space,
        limits,
        latency_model.latency_ms,
        lambda graph: not (gate.has_limit and gate.problems(latency_model.predict(graph))),
    )


def _graphs(space: Space[Candidate], candidates: Iterable[Candidate], most: int) -> list[Graph]:
    graphs: list[Graph] = []
    for candidate in takewhile(lambda _: len(graphs) < most, candidates):
        with suppress(NoNetworkError):
            graphs.append(space.to_graph(candidate))
    return graphs
