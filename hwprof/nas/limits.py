"""The limits of a search, and what each candidate costs."""

import math
import re
import shlex
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any, Generic, NamedTuple

from hwprof.errors import InputError
from hwprof.graph.graph import Graph
from hwprof.nas.tasks.base import Task
from hwprof.nas.tasks.deployment import Deployment
from hwprof.predictors.gate import Gate
from hwprof.predictors.model.latency import LatencyModel
from hwprof.profile import IMPORTED
from hwprof.zoo.space import Candidate, NoNetworkError, Space

# How many random networks of the space an imported predictor must cover.
_COVERAGE_SAMPLES = 10
_SUFFIX_FACTORS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "b": 10**9}
_COUNT_PATTERN = r"(?P<number>\d{1,15}(?:\.\d*)?(?:e\+?\d\d?)?)\s*(?P<suffix>[kmgb]?)"


def parse_count(count: str | float | None, option: str) -> int | None:
    """Returns the number that text such as `300k` or `2.4M` stands for. An error names `option`."""
    if count is None:
        return None
    match = re.fullmatch(_COUNT_PATTERN, str(count).strip().lower())
    value = round(float(match["number"]) * _SUFFIX_FACTORS[match["suffix"]]) if match else 0
    if value < 1:
        raise InputError(f"{option} {count} is not a positive count. Write it like 2400000, 300k or 2.4M.")
    return value


@dataclass(frozen=True)
class Limits:
    """The latency, parameter and MAC limits that a candidate must all meet. The gate holds the latency limit."""

    gate: Gate = field(default_factory=Gate)
    parameters: int | None = None
    macs: int | None = None

    @property
    def given(self) -> dict[str, float]:
        """The limits that are set, by the name of their option."""
        limits = {"--max-latency": self.gate.max_latency_ms, "--max-params": self.parameters, "--max-macs": self.macs}
        return {option: limit for option, limit in limits.items() if limit is not None}

    def load(self, latency_ms: float, graph: Graph) -> float:
        """Returns the largest share that a network takes of any limit, or 0 if there is none."""
        used = {"--max-latency": latency_ms, "--max-macs": graph.macs, "--max-params": graph.learned_parameters}
        return max((used[option] / limit for option, limit in self.given.items()), default=0)


class Cost(NamedTuple):
    """What is known of a candidate before it is trained.

    Attributes:
        key: Equal for candidates that are the same network.
        latency_ms: The predicted latency.
        macs: The number of multiply-adds.
        parameters: The number of learned parameters.
        load: The largest share that it takes of any limit. It is 0 in a search without limits.
        allowed: Whether it meets every limit.
        accuracy: Perfect, so that the energy of a cost is the lowest that the candidate could reach.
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
        """What orders candidates from small to large: the load, or without limits the latency."""
        return self.load or self.latency_ms


# The cost of a candidate whose choices do not go together.
_NO_NETWORK = Cost(key=None, latency_ms=math.inf, macs=0, parameters=0, load=math.inf, allowed=False)


class Costs(Generic[Candidate]):
    """A cache of costs, so that each candidate is built once and each network's latency is predicted once."""

    def __init__(
        self,
        space: Space[Candidate],
        limits: Limits,
        latency_ms: Callable[[Candidate, Graph], float],
        passes_gate: Callable[[Candidate, Graph], bool] = lambda candidate, graph: True,
    ) -> None:
        """`passes_gate` checks what the latency alone cannot show: the interval, and the doubtful parts."""
        self._space = space
        self._limits = limits
        self._latency_ms = latency_ms
        self._passes_gate = passes_gate
        self._by_candidate: dict[Candidate, Cost] = {}
        self._by_identity: dict[Hashable, Cost] = {}

    @property
    def over_limit(self) -> int:
        """How many different networks have been found to break a limit."""
        return sum(not cost.allowed for cost in self._by_identity.values())

    def of(self, candidate: Candidate) -> Cost:
        """Returns the candidate's cost."""
        if candidate not in self._by_candidate:
            self._by_candidate[candidate] = self._of_new_candidate(candidate)
        return self._by_candidate[candidate]

    def _of_new_candidate(self, candidate: Candidate) -> Cost:
        try:
            graph = self._space.to_graph(candidate)
        except NoNetworkError:
            return _NO_NETWORK
        identity = self._space.identity(candidate, graph)
        if identity not in self._by_identity:
            self._by_identity[identity] = self._of_new_network(candidate, graph)
        return self._by_identity[identity]

    def _of_new_network(self, candidate: Candidate, graph: Graph) -> Cost:
        latency_ms = self._latency_ms(candidate, graph)
        load = self._limits.load(latency_ms, graph)
        return Cost(
            key=len(self._by_identity),
            latency_ms=latency_ms,
            macs=graph.macs,
            parameters=graph.learned_parameters,
            load=load,
            allowed=load <= 1 and self._passes_gate(candidate, graph),
        )


def costs_for(task: Task[Any], deployment: Deployment[Any], limits: Limits) -> Costs[Any]:
    """Returns the costs of the task's candidates, as their `deployment` predicts them.

    A search would drift to whatever the predictor wrongly finds cheap. So a predictor with gaps in this space is
    refused, unless the gate allows unknown operators. A candidate must leave the deployment's headroom free.
    """
    gate = limits.gate
    latency_model = deployment.latency_model
    first_start = _graphs(task.space, deployment, task.space.starts(), most=1)
    if not gate.allow_unknown:
        if latency_model.parameters.profile.kind == IMPORTED:
            samples = [task.space.sample(Random(seed)) for seed in range(_COVERAGE_SAMPLES)]
            sampled = _graphs(task.space, deployment, samples, most=_COVERAGE_SAMPLES)
            _require_coverage(latency_model, first_start + sampled)
        if gate.has_limit and first_start:
            _require_known_operators(latency_model, first_start[0], task.sampling)

    def passes_gate(candidate: Any, graph: Graph) -> bool:
        return not gate.has_limit or not gate.problems(deployment.predict(candidate, graph))

    if gate.max_latency_ms is not None:
        limits = replace(limits, gate=replace(gate, max_latency_ms=(1 - deployment.headroom) * gate.max_latency_ms))
    return Costs(task.space, limits, deployment.latency_ms, passes_gate)


def _require_coverage(latency_model: LatencyModel, graphs: Iterable[Graph]) -> None:
    for graph in graphs:
        if not latency_model.covers(graph):
            missing = ", ".join(latency_model.predict(graph).unknown_operators) or "networks of these shapes"
            raise InputError(
                f"Predictor {latency_model.parameters.profile.name!r} does not cover this space: it has no rows for "
                f"{missing}. Collect on the device, or import measurements of such networks, or pass --force to "
                "search on guessed latencies."
            )


def _require_known_operators(latency_model: LatencyModel, graph: Graph, sampling: str) -> None:
    """`sampling` is the options of `hwprof collect` that would cover the graph."""
    if unknown := latency_model.predict(graph).unknown_operators:
        device = shlex.quote(latency_model.parameters.profile.name)
        raise InputError(
            f"--max-latency cannot be kept, since the table has no rows for {', '.join(unknown)}. "
            f"Run `hwprof collect --device {device} {sampling}`, then `hwprof fit --device {device}`."
        )


def _graphs(
    space: Space[Candidate], deployment: Deployment[Candidate], candidates: Iterable[Candidate], most: int
) -> list[Graph]:
    """Returns what the device runs of the first `most` candidates that are networks."""
    graphs: list[Graph] = []
    for candidate in candidates:
        if len(graphs) >= most:
            break
        with suppress(NoNetworkError):
            graphs.append(deployment.device_graph(candidate, space.to_graph(candidate)))
    return graphs
