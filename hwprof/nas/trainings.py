"""Trains candidates, or takes their results from the journal, and keeps the search's clock.

That clock moves only by the times in the journal. So a search that is run again with the same seed makes the same
choices, finds each result in the journal, and is back where it stopped without having trained anything.
"""

import statistics
import time
from collections.abc import Callable
from typing import Generic

from hwprof.budget import Budget
from hwprof.graph.graph import Graph
from hwprof.nas.journal import Journal, Refusal, Trial
from hwprof.nas.space import Candidate, Task

# A finalist trains this many times as long as a candidate.
_FINAL_LENGTH = 2
_TRIALS_FOR_PACE = 5


class Trainings(Generic[Candidate]):
    def __init__(
        self,
        task: Task[Candidate],
        journal: Journal,
        clock: Budget,
        problem_of: Callable[[Graph], str | None] = lambda graph: None,
        announce: Callable[[str], None] = lambda status: None,
    ) -> None:
        """`problem_of` says why the device cannot run a graph, if it cannot. It may be slow."""
        self.task, self.journal = task, journal
        self._clock, self._problem_of, self._announce = clock, problem_of, announce
        self._waiting: list[Trial | Refusal] = [*journal.of(Trial), *journal.of(Refusal)]
        self._paces: list[float] = []
        self._last_entry_s = 0.0
        self.resumed = len(journal.of(Trial))
        self.trials: list[Trial] = []
        self.spent_s = 0.0

    @property
    def unrecorded_s(self) -> float:
        return self._clock.spent - self._last_entry_s

    def forecast_s(self, candidate: Candidate, final: bool = False) -> float:
        pace = statistics.median(self._paces[-_TRIALS_FOR_PACE:] or [1])
        return pace * self.task.nominal_seconds(candidate, self._updates(final), final)

    def replay(self, candidate: Candidate) -> Trial | Refusal | None:
        """What the journal holds of this candidate."""
        return next(iter(self._take(lambda entry: not _is_final(entry) and entry.architecture == str(candidate))), None)

    def catch_up(self) -> list[Trial | Refusal]:
        """The journal's candidates that were not asked for again, as happens under another budget."""
        return self._take(lambda entry: not _is_final(entry))

    def replay_finalists(self) -> list[Trial]:
        return [entry for entry in self._take(_is_final) if isinstance(entry, Trial)]

    def run(
        self, candidate: Candidate, latency_ms: float, parent: Trial | None, final: bool = False
    ) -> Trial | Refusal:
        graph = self.task.space.to_graph(candidate)
        if not final and (problem := self._problem_of(graph)):
            return self._record(Refusal(str(candidate), problem, self.unrecorded_s))
        out = self.journal.folder / self._next_file("finalist" if final else "candidate")
        self._announce(f"training {out.stem}: {candidate}")
        start, updates, inherited = time.monotonic(), self._updates(final), parent.onnx if parent else None
        score = self.task.train(candidate, updates, final, self.journal.folder / inherited if inherited else None, out)
        costs = latency_ms, graph.macs, graph.parameters
        times = time.monotonic() - start, self.unrecorded_s
        return self._record(
            Trial(str(candidate), final, score.accuracy, *costs, out.name, inherited, updates, *times, score.details)
        )

    def _take(self, is_wanted: Callable[[Trial | Refusal], bool]) -> list[Trial | Refusal]:
        taken = list(filter(is_wanted, self._waiting))
        for entry in taken:
            self._waiting.remove(entry)
            self._count(entry)
        return taken

    def _updates(self, final: bool) -> int:
        return self.journal.updates * (_FINAL_LENGTH if final else 1)

    def _next_file(self, stage: str) -> str:
        taken = {trial.onnx for trial in self.journal.of(Trial)}
        return next(name for number in range(1, len(taken) + 2) if (name := f"{stage}-{number:03}.onnx") not in taken)

    def _record(self, entry: Trial | Refusal) -> Trial | Refusal:
        self._last_entry_s += entry.seconds
        self.journal.append(entry)
        self._count(entry)
        return entry

    def _count(self, entry: Trial | Refusal) -> None:
        self.spent_s += entry.seconds
        if isinstance(entry, Trial):
            nominal_s = self.task.nominal_seconds(self.task.space.parse(entry.architecture), entry.updates, entry.final)
            self._paces.append(entry.training_s / nominal_s)
            self.trials += [entry] * (not entry.final)


def _is_final(entry: Trial | Refusal) -> bool:
    return isinstance(entry, Trial) and entry.final
