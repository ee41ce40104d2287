"""Trains candidates, or takes their results from the journal, and keeps the search's clock.

That clock moves only by the times in the journal. So a search that is run again with the same seed makes the same
choices, finds each result in the journal, and is back where it stopped without having trained anything.
"""

import itertools
import statistics
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple

from hwprof.budget import Budget
from hwprof.errors import WorkerLostError
from hwprof.graph.graph import Graph
from hwprof.nas.engine.runners import Done, Failed, JobRunner, OwnProcess
from hwprof.nas.limits import Cost
from hwprof.nas.results.journal import Journal, Refusal, Trial
from hwprof.nas.tasks.base import Job, Task
from hwprof.zoo.space import Candidate

_TRIALS_FOR_PACE = 5
# A search ends after this many rounds in a row in which every candidate failed.
_MOST_FAILED_ROUNDS = 10


class Request(NamedTuple, Generic[Candidate]):
    candidate: Candidate
    cost: Cost | Trial
    parent: Trial | None = None
    final: bool = False
    repeat: int = 0


class TrainingQueue(Generic[Candidate]):
    def __init__(
        self,
        task: Task[Candidate],
        journal: Journal,
        clock: Budget,
        transfers: bool,
        runner: JobRunner | None = None,
        problem_of: Callable[[Graph], str | None] | None = None,
        announce: Callable[[str], None] = lambda status: None,
    ) -> None:
        """`problem_of` says why the device cannot run a graph, if it cannot. It may be slow."""
        self.task, self.journal, self.transfers = task, journal, transfers and task.trains
        self._clock, self._runner = clock, runner or OwnProcess(task)
        self._problem_of, self._announce = problem_of, announce
        self._waiting: list[Trial | Refusal] = [*journal.of(Trial), *journal.of(Refusal)]
        self._paces: list[float] = []
        self._last_entry_s, self._failed_rounds = 0.0, 0
        self.resumed = len(journal.of(Trial))
        self.trials: list[Trial] = []
        self.without_verdict: list[Refusal] = []
        self.spent_s = 0.0

    @property
    def unrecorded_s(self) -> float:
        return self._clock.spent - self._last_entry_s

    @property
    def must_end(self) -> bool:
        """The whole budget may also go on what leaves no entry, such as building a user's networks."""
        overdue = not self._waiting and self.spent_s + self.unrecorded_s >= self._clock.seconds
        return overdue or self._failed_rounds >= _MOST_FAILED_ROUNDS

    def width(self) -> int:
        return self._runner.width()

    def forecast_s(self, candidate: Candidate, final: bool = False) -> float:
        pace = statistics.median(self._paces[-_TRIALS_FOR_PACE:] or [1])
        updates = self.journal.updates * (self.task.final_length if final else 1)
        return pace * self.task.nominal_seconds(candidate, updates, final)

    def replay(self, candidate: Candidate) -> Trial | Refusal | None:
        """What the journal holds of this candidate."""
        return next(iter(self._take(lambda entry: not entry.final and entry.architecture == str(candidate))), None)

    def catch_up(self) -> list[Trial | Refusal]:
        """The journal's candidates that were not asked for again, as happens under another budget."""
        return self._take(lambda entry: not entry.final)

    def replay_finalists(self) -> list[Trial | Refusal]:
        return self._take(lambda entry: entry.final)

    def run(self, requests: Sequence[Request[Candidate]]) -> list[Trial | Refusal]:
        """At once. Each is written down as it ends, and they are returned in the order asked for."""
        entries: dict[Request[Candidate], Trial | Refusal] = {}
        jobs = dict[Job[Candidate], Request[Candidate]]()
        for request in requests:
            if refusal := self._screen(request):
                entries[request] = refusal
            else:
                jobs[self._job(request, {job.out.name for job in jobs})] = request
        if jobs:
            first, *others = jobs
            self._announce(f"training {first.out.stem}: {first.candidate}" + f", and {len(others)} more" * bool(others))
            for job, outcome in self._runner.run(list(jobs)):
                entries[jobs[job]] = self._record(self._entry(job, jobs[job].cost, outcome))
        ordered = [entries[request] for request in requests if request in entries]
        for entry in ordered:
            self._count(entry)
        failed = any(isinstance(entry, Refusal) and entry.failed for entry in ordered)
        self._failed_rounds = 0 if any(isinstance(entry, Trial) for entry in ordered) else self._failed_rounds + failed
        return ordered

    def _screen(self, request: Request[Candidate]) -> Refusal | None:
        if request.final or self._problem_of is None:
            return None
        try:
            problem = self._problem_of(self.task.space.to_graph(request.candidate))
        except WorkerLostError as error:
            # A time-out is no verdict. It stays out of the journal, so that a resumed search asks again.
            refusal = Refusal(str(request.candidate), f"No verdict: {error}.", self.unrecorded_s, failed=True)
            self._last_entry_s += refusal.seconds
            self.without_verdict.append(refusal)
            return refusal
        if not problem:
            return None
        self._record(refusal := Refusal(str(request.candidate), problem, self.unrecorded_s))
        return refusal

    def _job(self, request: Request[Candidate], reserved: set[str]) -> Job[Candidate]:
        task, folder, stage = self.task, self.journal.folder, "finalist" if request.final else "candidate"
        taken = reserved | {trial.onnx for trial in self.journal.of(Trial)}
        out = next(name for number in itertools.count(1) if (name := f"{stage}-{number:03}.onnx") not in taken)
        parent = folder / request.parent.onnx if request.parent and self.transfers else None
        length = task.final_length if request.final else task.first_length if self.transfers and not parent else 1
        return Job(
            request.candidate, self.journal.updates * length, request.final, parent, folder / out, request.repeat
        )

    def _entry(self, job: Job[Candidate], cost: Cost | Trial, outcome: Done | Failed) -> Trial | Refusal:
        if isinstance(outcome, Failed):
            return Refusal(str(job.candidate), outcome.problem, self.unrecorded_s, failed=True, final=job.final)
        return Trial(
            str(job.candidate), job.final, outcome.score.accuracy, cost.latency_ms, cost.macs, cost.parameters,
            job.out.name, job.parent.name if job.parent else None, job.updates, outcome.seconds, self.unrecorded_s,
            outcome.score.details, job.repeat,
        )  # fmt: skip

    def _take(self, is_wanted: Callable[[Trial | Refusal], bool]) -> list[Trial | Refusal]:
        taken = list(filter(is_wanted, self._waiting))
        for entry in taken:
            self._waiting.remove(entry)
            self._count(entry)
        return taken

    def _record(self, entry: Trial | Refusal) -> Trial | Refusal:
        self._last_entry_s += entry.seconds
        self.journal.append(entry)
        return entry

    def _count(self, entry: Trial | Refusal) -> None:
        self.spent_s += entry.seconds
        if isinstance(entry, Trial):
            nominal_s = self.task.nominal_seconds(self.task.space.parse(entry.architecture), entry.updates, entry.final)
            self._paces.append(entry.training_s / nominal_s)
            self.trials += [entry] * (not entry.final)
