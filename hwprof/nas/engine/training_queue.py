"""Trains candidates, or takes their results from the journal, and keeps the search's clock.

That clock moves only by the times in the journal. So a search that is run again with the same seed makes the same
choices, finds each result in the journal, and is back where it stopped without having trained anything.
"""

import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple

from hwprof.budget import Budget
from hwprof.errors import WorkerLostError
from hwprof.graph.graph import Graph
from hwprof.nas.engine.runners import Done, Failed, InProcessRunner, JobRunner
from hwprof.nas.limits import Cost
from hwprof.nas.results.journal import Journal, Refusal, Trial
from hwprof.nas.tasks.base import Job, Task
from hwprof.zoo.space import Candidate

# A forecast goes by the speed of this many of the latest trainings.
_TRIALS_FOR_FORECAST = 5
# A search ends after this many rounds in a row in which every candidate failed.
_MOST_FAILED_ROUNDS = 10


class Request(NamedTuple, Generic[Candidate]):
    """A training that is asked for.

    Attributes:
        candidate: What to train.
        cost: Anything that has its predicted latency, MACs and parameters.
        parent: The trial whose weights it may inherit. A finalist goes on from them.
        final: Whether it trains as a finalist.
        repeat: Which of a finalist's seeds it gets.
        length: How many times as long as a candidate a finalist trains, if not as long as its task's do.
        seconds: The time that it has.
    """

    candidate: Candidate
    cost: Cost | Trial
    parent: Trial | None = None
    final: bool = False
    repeat: int = 0
    length: int | None = None
    seconds: float = math.inf


class TrainingQueue(Generic[Candidate]):
    """Turns requests into entries of the journal, and replays the entries that are there already.

    Attributes:
        transfers: Whether a candidate inherits its parent's weights.
        resumed: How many trainings the journal held at the outset.
        trials: The candidates that have been trained or replayed so far, without the finalists.
        without_verdict: The candidates that were left out because the device's compiler gave no answer.
        spent_s: The search's clock: the time of all that has been trained, refused or replayed so far.
    """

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
        self.task = task
        self.journal = journal
        self.transfers = transfers and task.trains
        self.resumed = len(journal.of(Trial))
        self.trials: list[Trial] = []
        self.without_verdict: list[Refusal] = []
        self.spent_s = 0.0
        self._clock = clock
        self._runner = runner or InProcessRunner(task)
        self._problem_of = problem_of
        self._announce = announce
        self._not_replayed: list[Trial | Refusal] = [*journal.of(Trial), *journal.of(Refusal)]
        # For each training, its real time over the task's nominal time.
        self._speed_ratios: list[float] = []
        # What `clock` showed at the last new entry.
        self._last_entry_s = 0.0
        self._failed_rounds = 0

    @property
    def unrecorded_s(self) -> float:
        """The real time since the last new entry, which `spent_s` does not have yet."""
        return self._clock.spent - self._last_entry_s

    @property
    def preparing_s(self) -> float:
        """The time that passed before the search's first training, or has passed so far if there was none."""
        first = next(iter(self.journal.of(Trial)), None)
        return first.seconds - first.training_s if first else self.unrecorded_s

    @property
    def must_end(self) -> bool:
        """Whether candidates keep failing, or the whole budget is gone.

        It may also go on what leaves no entry, such as building a user's networks.
        """
        overdue = not self._not_replayed and self.spent_s + self.unrecorded_s >= self._clock.seconds
        return overdue or self._failed_rounds >= _MOST_FAILED_ROUNDS

    def width(self) -> int:
        """Returns how many candidates can be trained at once."""
        return self._runner.width()

    def forecast_s(self, candidate: Candidate, final: bool = False, length: int | None = None) -> float:
        """Returns how long the candidate should take to train, going by the latest trainings."""
        speed_ratio = statistics.median(self._speed_ratios[-_TRIALS_FOR_FORECAST:] or [1])
        updates = self.journal.updates * (length or (self.task.final_length if final else 1))
        return speed_ratio * self.task.nominal_seconds(candidate, updates, final)

    def replay(self, candidate: Candidate) -> Trial | Refusal | None:
        """Replays and returns what the journal holds of this candidate, if anything."""
        entries = self._replay(lambda entry: not entry.final and entry.architecture == str(candidate))
        return entries[0] if entries else None

    def catch_up(self) -> list[Trial | Refusal]:
        """Replays and returns the journal's candidates that were not asked for again, as under another budget."""
        return self._replay(lambda entry: not entry.final)

    def replay_finalists(self) -> list[Trial | Refusal]:
        """Replays and returns the journal's finalists."""
        return self._replay(lambda entry: entry.final)

    def run(self, requests: Sequence[Request[Candidate]], here: bool = False) -> list[Trial | Refusal]:
        """Trains one round of requests at once, and returns their entries in the order asked for.

        Each is written in the journal as it ends. A job that the runner gave up has no entry. With `here`, this
        process trains them, and not the workers.
        """
        entries: dict[Request[Candidate], Trial | Refusal] = {}
        jobs: dict[Job[Candidate], Request[Candidate]] = {}
        for request in requests:
            if refusal := self._screen(request):
                entries[request] = refusal
            else:
                jobs[self._job(request, reserved_files={job.out.name for job in jobs})] = request
        if jobs:
            self._announce(_status(list(jobs)))
            runner = InProcessRunner(self.task) if here else self._runner
            for job, outcome in runner.run(list(jobs)):
                request = jobs[job]
                entries[request] = self._entry(job, request.cost, outcome)
                self._record(entries[request])

        ordered = [entries[request] for request in requests if request in entries]
        for entry in ordered:
            self._count(entry)
        if any(isinstance(entry, Trial) for entry in ordered):
            self._failed_rounds = 0
        elif any(isinstance(entry, Refusal) and entry.failed for entry in ordered):
            self._failed_rounds += 1
        return ordered

    def _screen(self, request: Request[Candidate]) -> Refusal | None:
        """Returns the refusal of a candidate that the device cannot run."""
        if request.final or self._problem_of is None:
            return None
        try:
            problem = self._problem_of(self.task.space.to_graph(request.candidate))
        except WorkerLostError as error:
            # A time-out is no verdict. It stays out of the journal, so that a resumed search asks again.
            refusal = Refusal(str(request.candidate), f"No verdict: {error}.", seconds=self.unrecorded_s, failed=True)
            self._last_entry_s += refusal.seconds
            self.without_verdict.append(refusal)
            return refusal
        if not problem:
            return None
        refusal = Refusal(str(request.candidate), problem, seconds=self.unrecorded_s)
        self._record(refusal)
        return refusal

    def _job(self, request: Request[Candidate], reserved_files: set[str]) -> Job[Candidate]:
        folder = self.journal.folder
        parent = folder / request.parent.onnx if request.parent and (self.transfers or request.final) else None
        if request.final:
            length = request.length or self.task.final_length
        elif self.transfers and parent is None:
            length = self.task.first_length
        else:
            length = 1
        return Job(
            candidate=request.candidate,
            updates=self.journal.updates * length,
            final=request.final,
            parent=parent,
            out=folder / self._free_file_name("finalist" if request.final else "candidate", reserved_files),
            repeat=request.repeat,
            seconds=request.seconds,
        )

    def _free_file_name(self, stage: str, reserved_files: set[str]) -> str:
        taken = reserved_files | {trial.onnx for trial in self.journal.of(Trial)}
        names = (f"{stage}-{number:03}.onnx" for number in itertools.count(1))
        return next(name for name in names if name not in taken)

    def _entry(self, job: Job[Candidate], cost: Cost | Trial, outcome: Done | Failed) -> Trial | Refusal:
        if isinstance(outcome, Failed):
            return Refusal(str(job.candidate), outcome.problem, seconds=self.unrecorded_s, failed=True, final=job.final)
        return Trial(
            architecture=str(job.candidate),
            final=job.final,
            accuracy=outcome.score.accuracy,
            latency_ms=cost.latency_ms,
            macs=cost.macs,
            parameters=cost.parameters,
            onnx=job.out.name,
            parent=job.parent.name if job.parent else None,
            updates=job.updates,
            training_s=outcome.seconds,
            seconds=self.unrecorded_s,
            details=outcome.score.details,
            repeat=job.repeat,
        )

    def _replay(self, is_wanted: Callable[[Trial | Refusal], bool]) -> list[Trial | Refusal]:
        entries = [entry for entry in self._not_replayed if is_wanted(entry)]
        for entry in entries:
            self._not_replayed.remove(entry)
            self._count(entry)
        return entries

    def _record(self, entry: Trial | Refusal) -> None:
        self._last_entry_s += entry.seconds
        self.journal.append(entry)

    def _count(self, entry: Trial | Refusal) -> None:
        """Moves the search's clock, its forecasts and its trials on by an entry, whether new or replayed."""
        self.spent_s += entry.seconds
        if isinstance(entry, Trial):
            candidate = self.task.space.parse(entry.architecture)
            nominal_s = self.task.nominal_seconds(candidate, entry.updates, entry.final)
            self._speed_ratios.append(entry.training_s / nominal_s)
            if not entry.final:
                self.trials.append(entry)


def _status(jobs: Sequence[Job[Candidate]]) -> str:
    first, *others = jobs
    status = f"training {first.out.stem}: {first.candidate}"
    return f"{status}, and {len(others)} more" if others else status
