"""Prices candidates, trains those that are worth it, and remembers the results."""

import math
import statistics
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Generic

from hwprof.budget import Budget
from hwprof.graph.graph import Graph
from hwprof.nas.space import Candidate, Space

_FEASIBLE_DRAWS, _MOST_DRAWS = 200, 3000
_START_SHARE = 0.2
_MOST_REFUSED_STARTS = 10
# After this many proposals in a row that need no training, the neighbourhood is used up.
_MOST_IDLE_PROPOSALS = 3000


@dataclass(frozen=True)
class Trial(Generic[Candidate]):
    candidate: Candidate
    latency_ms: float
    accuracy: float

    @property
    def energy(self) -> float:
        """FastStereoNet's objective."""
        return self.latency_ms / self.accuracy if self.accuracy > 0 else math.inf


def pareto_front(trials: Sequence[Trial[Candidate]]) -> list[Trial[Candidate]]:
    """The trials that no other beats in both latency and accuracy, fastest first."""
    front: list[Trial[Candidate]] = []
    for trial in sorted(trials, key=lambda trial: (trial.latency_ms, -trial.accuracy)):
        if not front or trial.accuracy > front[-1].accuracy:
            front.append(trial)
    return front


class Evaluator(Generic[Candidate]):
    def __init__(
        self,
        space: Space[Candidate],
        latency_ms: Callable[[Graph], float],
        accuracy: Callable[[Candidate], float],
        meets_limit: Callable[[Graph], bool],
        clock: Budget,
        seconds: Callable[[Candidate], float] = lambda candidate: 0,
        runs_on_device: Callable[[Graph], bool] = lambda graph: True,
    ) -> None:
        """`seconds` forecasts how long `accuracy` will take. `runs_on_device` may be slow, so it is asked last."""
        self._seconds, self._runs_on_device = seconds, runs_on_device
        self._verdicts: dict[Hashable, bool] = {}
        self._space, self._latency_ms, self._accuracy = space, latency_ms, accuracy
        self._meets_limit, self._clock = meets_limit, clock
        self._trials: dict[Hashable, Trial[Candidate]] = {}
        self._durations: list[float] = []
        self._idle = 0
        self.over_limit = 0
        self.fastest_ms = math.inf

    @property
    def trials(self) -> list[Trial[Candidate]]:
        return list(self._trials.values())

    @property
    def unsupported(self) -> int:
        return list(self._verdicts.values()).count(False)

    def progress(self) -> float:
        """1 as soon as another training would not fit in the budget."""
        usual = statistics.median(self._durations[-5:] or [0])
        return 1.0 if self._idle > _MOST_IDLE_PROPOSALS or self._clock.left < usual else self._clock.fraction

    def start(self, rng: Random) -> Candidate | None:
        """The deepest among the cheaper feasible draws, which a short training can judge. None if there is none."""
        feasible: list[tuple[float, int, Candidate]] = []
        fastest = self._space.sample(rng)
        for draw in range(_MOST_DRAWS):
            # Random draws may all miss a tight limit that mutating the fastest can reach.
            candidate = self._space.mutate(fastest, rng) if draw > _FEASIBLE_DRAWS else self._space.sample(rng)
            graph = self._space.to_graph(candidate)
            latency = self._latency_ms(graph)
            if latency <= self.fastest_ms:
                fastest, self.fastest_ms = candidate, latency
            if self._meets_limit(graph):
                feasible.append((latency, graph.depth, candidate))
            else:
                self.over_limit += 1
            if feasible and draw >= _FEASIBLE_DRAWS:
                return self._first_supported(feasible)
        return None

    def _first_supported(self, feasible: list[tuple[float, int, Candidate]]) -> Candidate | None:
        by_latency, count = sorted(feasible, key=lambda entry: entry[0]), 1 + int(_START_SHARE * len(feasible))
        deepest = max(by_latency[:count], key=lambda entry: entry[1])
        for _, _, candidate in (deepest, *by_latency[:_MOST_REFUSED_STARTS]):
            if self._is_supported(self._space.to_graph(candidate)):
                return candidate
            if self._clock.left <= 0:
                break
        return None

    def _is_supported(self, graph: Graph) -> bool:
        if (key := _structure(graph)) not in self._verdicts:
            self._verdicts[key] = self._runs_on_device(graph)
        return self._verdicts[key]

    def energy(self, candidate: Candidate, ceiling: float) -> float | None:
        self._idle += 1
        graph = self._space.to_graph(candidate)
        if (key := _structure(graph)) in self._trials:
            return self._trials[key].energy
        latency = self._latency_ms(graph)
        if not self._meets_limit(graph):
            self.over_limit += 1
            return None
        # Accuracy is at most 1, so the energy is at least the latency.
        if latency > ceiling or (self._trials and self._seconds(candidate) > self._clock.left):
            return None
        start = time.monotonic()
        if not self._is_supported(graph):
            return None
        self._trials[key] = Trial(candidate, latency, self._accuracy(candidate))
        self._durations.append(time.monotonic() - start)
        self._idle = 0
        return self._trials[key].energy


def _structure(graph: Graph) -> Hashable:
    """Equal for candidates that differ only in passive nodes."""
    place = {tensor.name: index for index, tensor in enumerate((*graph.inputs, *(n.output for n in graph.nodes)))}
    return tuple((node.op, tuple(place[tensor.name] for tensor in node.inputs)) for node in graph.nodes)
