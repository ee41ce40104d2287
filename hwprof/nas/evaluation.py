"""Gives a strategy the energy of a candidate, and trains only those that are worth it."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, NamedTuple

from hwprof.graph.graph import Graph
from hwprof.nas.journal import Refusal, Trial
from hwprof.nas.objectives import Energy
from hwprof.nas.space import Candidate
from hwprof.nas.trainings import Trainings

# After this many proposals in a row that need no training, the neighbourhood is used up.
_MOST_IDLE_PROPOSALS = 2000
# No candidate may take more of the time than this, unless the first took half as much. Its retraining would not fit.
_LARGEST_SHARE = 0.15


class OffCourseError(Exception):
    """Under another allowance, a resumed search has left the course that its journal records."""


@dataclass(frozen=True)
class Allowance:
    """A search ends after `steps` candidates or `seconds`, whichever comes first."""

    seconds: float = math.inf
    steps: int | None = None


class Costs:
    """Prices graphs, and remembers those that are over the limit."""

    def __init__(self, latency_ms: Callable[[Graph], float], meets_limit: Callable[[Graph], bool]) -> None:
        self.latency_ms, self._meets_limit = latency_ms, meets_limit
        self._too_slow: set[Hashable] = set()

    @property
    def over_limit(self) -> int:
        return len(self._too_slow)

    def allow(self, graph: Graph) -> bool:
        if not (allowed := self._meets_limit(graph)):
            self._too_slow.add(hash(structure(graph)))
        return allowed


class _Perfect(NamedTuple):
    latency_ms: float
    macs: int
    accuracy: float = 1.0


class Evaluator(Generic[Candidate]):
    def __init__(
        self, trainings: Trainings[Candidate], costs: Costs, energy: Energy, allowance: Allowance, transfers: bool
    ) -> None:
        self._trainings, self._space, self._costs = trainings, trainings.task.space, costs
        self._energy, self._allowance, self._transfers = energy, allowance, transfers
        self._known: dict[Hashable, Trial | Refusal] = {}
        self._idle = 0

    def progress(self) -> float:
        """By steps where their number is given. The clock then changes the course only when time is running out."""
        spent_s, (seconds, steps) = self._trainings.spent_s, (self._allowance.seconds, self._allowance.steps)
        if self._idle > _MOST_IDLE_PROPOSALS or spent_s >= seconds:
            return 1.0
        return max(len(self._trainings.trials) / steps, 2 * spent_s / seconds - 1) if steps else spent_s / seconds

    def energy(self, candidate: Candidate, ceiling: float, parent: Candidate | None = None) -> float | None:
        self._idle += 1
        graph = self._space.to_graph(candidate)
        if (key := structure(graph)) not in self._known and self._costs.allow(graph):
            latency_ms = self._costs.latency_ms(graph)
            if self._energy(_Perfect(latency_ms, graph.macs)) <= ceiling and self._affords(candidate):
                self._evaluate(candidate, latency_ms, parent)
        entry = self._known.get(key)
        return self._energy(entry) if isinstance(entry, Trial) else None

    def _affords(self, candidate: Candidate) -> bool:
        if not (trials := self._trainings.trials):
            return True
        seconds, forecast_s = self._allowance.seconds, self._trainings.forecast_s(candidate)
        most_s = max(_LARGEST_SHARE * seconds, 2 * trials[0].training_s)
        if forecast_s / 2 > seconds - self._trainings.spent_s:
            self._idle += _MOST_IDLE_PROPOSALS // 20  # Time is nearly up, and looking on would waste the rest.
            return False
        return forecast_s <= most_s

    def _evaluate(self, candidate: Candidate, latency_ms: float, parent: Candidate | None) -> None:
        replayed = self._trainings.replay(candidate)
        entries = [replayed] if replayed else self._trainings.catch_up()
        off_course = not replayed and any(isinstance(entry, Trial) for entry in entries)
        if not (replayed or off_course):
            donor = self._known.get(self._key(parent)) if self._transfers and parent is not None else None
            entries += [self._trainings.run(candidate, latency_ms, donor if isinstance(donor, Trial) else None)]
        self._known |= {self._key(self._space.parse(entry.architecture)): entry for entry in entries}
        if any(isinstance(entry, Trial) for entry in entries):
            self._idle = 0
        if off_course:
            raise OffCourseError

    def _key(self, candidate: Candidate) -> Hashable:
        return structure(self._space.to_graph(candidate))


def structure(graph: Graph) -> Hashable:
    """Equal for candidates that differ only in passive nodes."""
    place = {tensor.name: index for index, tensor in enumerate((*graph.inputs, *(n.output for n in graph.nodes)))}
    return tuple((node.op, tuple(place[tensor.name] for tensor in node.inputs)) for node in graph.nodes)
