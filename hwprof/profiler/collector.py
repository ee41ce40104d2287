"""Times sampled graphs on a device, and stores the rows as it goes."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from hwprof.budget import Budget, Progress
from hwprof.data.records import Record, Timing
from hwprof.data.table import Table
from hwprof.errors import DeviceError, DeviceGoneError, WorkerLostError
from hwprof.graph.counter_map import CounterMap
from hwprof.profiler.counters import kernel_records
from hwprof.profiler.device import VISIT_MS, Device
from hwprof.profiler.disturbance import Watch, drift_between, drift_warnings
from hwprof.profiler.reference import References
from hwprof.profiler.sampling.sampler import Sampler, memory_bytes
from hwprof.profiler.visits import LoadedModel, Visit

_VISITS = 5
_FEWEST_CALLS = 3
# The machine has slow phases that last for seconds, so a graph stays loaded and its visits are spread out.
_REVISIT_S = 6.0
_LONE_VISIT_MS = 2.0
_POOL_BYTES = 2 << 30
_SAVE_INTERVAL_S = 2.0
_UNLOAD_S = 0.015
_LOAD_TIMEOUT_S = 60.0
_MOST_LOSSES_IN_A_ROW = 6
# The share of the budget for which a collection waits for slow spells to end.
_PATIENCE, _NAP_S = 0.2, 0.1
# A visit this many times as long as the graph's fastest met a stall that the references missed.
_STALLED = 3.0


@dataclass(frozen=True)
class Collected:
    """`rows` counts the timings that this run added, and `failed` the graphs that the device refused.

    `retaken` counts the visits that were dropped as disturbed. `drift` is the fraction by which the machine has become
    slower since the last collection.
    """

    profile: str
    rows: int
    failed: int
    networks: int
    lone_kernels: int
    source: str = "measured"
    warnings: list[str] = field(default_factory=list)
    retaken: int = 0
    drift: float | None = None


def load_timeout_s(clock: Budget) -> float:
    return min(_LOAD_TIMEOUT_S, max(clock.left + clock.seconds / 20, 10))


def timing_seconds(call_ms: float, lone: bool) -> float:
    """About how long the visits of one graph take, with their warm-ups."""
    return _VISITS * (max(_LONE_VISIT_MS if lone else VISIT_MS, call_ms) + 2 * call_ms) / 1000


@dataclass(eq=False)
class _Member:
    record: Record
    model: LoadedModel
    counters: CounterMap
    memory: int
    key: int | None = None
    due: float = 0.0
    visit_s: float = 0.0
    stalls: int = 0

    @property
    def owed_s(self) -> float:
        return (_VISITS - len(self.model.visits)) * self.visit_s + _UNLOAD_S

    def timed_record(self) -> Record:
        visits = self.model.visits
        call = Timing(self.model.latency_ms, [visit.median_ms for visit in visits], self.model.device_ms)
        return replace(
            self.record,
            call=call,
            kernels=kernel_records(self.counters, visits, call.latency_ms),
            visited_at=[visit.at for visit in visits],
            conditions=[visit.conditions for visit in visits if visit.conditions],
        )


class Collector:
    """Keeps a pool of compiled graphs: new ones join while old ones are visited again, and leave."""

    def __init__(self, device: Device, table: Table, run: int, sampler: Sampler, rng: random.Random) -> None:
        self._last_run = table.last_watched_run(device.profile.name)
        self._device, self._table, self._run, self._sampler, self._rng = device, table, run, sampler, rng
        self._pool: list[_Member] = []
        self._unsaved: dict[_Member, None] = {}
        self._saved: dict[int, tuple[int, bool]] = {}
        self._failures: list[str] = []
        self._warnings: list[str] = []
        self._losses = self._retaken = 0
        self._pool_bytes = min(_POOL_BYTES, (device.memory_bytes or 4 * _POOL_BYTES) / 4)

    def run(self, clock: Budget, progress: Progress) -> Collected:
        self._device.deadline, watch = clock, Watch(_PATIENCE * clock.seconds)
        self._references = References(self._device, watch)
        try:
            self._fill(clock, progress)
        except DeviceGoneError as error:
            self._save()
            if clock.left > 0 or not self._saved:
                raise DeviceGoneError(f"{error} The {self._summary().rows} rows so far are stored.") from error
            self._warnings.append(str(error))
        finally:
            self._save()
        if not self._saved:
            reason = f"The last failure: {self._failures[-1]}" if self._failures else "Give a longer --budget."
            raise DeviceError(f"The device ran none of the sampled graphs. {reason}")
        if watch.gave_up:
            self._warnings.append(
                "The machine was about half as fast for much of the run, and later rows may be of that state. "
                "Stop other programs or cool it, and collect under a new --name."
            )
        elif self._references.disturbed:
            self._warnings.append("The machine was slow at the end, so the last timings were dropped.")
        done = self._summary()
        drift = drift_between(*(self._table.reference_visits(done.profile, run) for run in (self._last_run, self._run)))
        return replace(done, retaken=self._retaken, drift=drift, warnings=done.warnings + drift_warnings(drift))

    def _fill(self, clock: Budget, progress: Progress) -> None:
        next_save = 0.0
        while clock.left > 0 or not (self._saved or self._unsaved or self._failures):
            try:
                self._step(clock)
            except WorkerLostError as error:
                self._pool.clear()  # Its members keep the visits that they had.
                self._references.forget()
                self._losses += 1
                if self._losses >= _MOST_LOSSES_IN_A_ROW:
                    raise DeviceGoneError(f"The device failed {self._losses} times in a row: {error}") from error
            if clock.spent >= next_save:
                self._save()
                next_save, done = clock.spent + _SAVE_INTERVAL_S, self._summary()
                progress(
                    clock.fraction, f"{done.networks} networks, {done.lone_kernels} lone kernels, {done.rows} rows"
                )

    def _step(self, clock: Budget) -> None:
        try:
            self._references.visit_if_due()
        except DeviceError as error:
            self._fail(Record(self._references.latest, "reference", lone=False), error)
        if self._references.disturbed:
            for doubted in self._pool:
                self._keep_visits(doubted, lambda visit: visit.at <= self._references.calm_at)
            time.sleep(_NAP_S)
            return
        member = min(self._pool, key=lambda member: member.due, default=None)
        full = sum(member.memory for member in self._pool) > self._pool_bytes
        full |= len(self._pool) >= self._device.kind.most_collected
        closing = 1.2 * sum(member.owed_s for member in self._pool) > clock.left
        if member is None or not (full or closing or member.due <= clock.spent):
            member = self._admit(clock)
        if member:
            self._visit(member, clock)

    def _admit(self, clock: Budget) -> _Member | None:
        subject, timeout_s = self._sampler.draw(self._rng, clock.left), load_timeout_s(clock)
        record, graph = subject.record, subject.record.graph
        if (self._saved or self._unsaved) and _FEWEST_CALLS * self._sampler.estimate_ms(graph) / 1000 > clock.left:
            return None
        try:
            if subject.file:
                model = self._device.load(subject.file, subject.inputs, counters=True, timeout_s=timeout_s)
            else:
                model = self._device.load_graph(graph, counters=True, timeout_s=timeout_s)
        except DeviceError as error:
            self._fail(record, error)
            return None
        self._pool.append(_Member(record, model, CounterMap(graph, model.kernels, subject.makers), memory_bytes(graph)))
        return self._pool[-1]

    def _visit(self, member: _Member, clock: Budget) -> None:
        start, model = clock.spent, member.model
        try:
            self._device.visit(model, _LONE_VISIT_MS if member.record.lone else VISIT_MS)
        except DeviceError as error:
            self._fail(member.record, error)
            finished = True
        else:
            member.visit_s, member.due = clock.spent - start, clock.spent + _REVISIT_S * self._rng.uniform(0.5, 1.5)
            if len(model.visits) == 1:
                self._sampler.observe(member.timed_record())
            if member.stalls < _VISITS:
                most_ms = _STALLED * min(visit.median_ms for visit in model.visits)
                member.stalls += self._keep_visits(member, lambda visit: visit.median_ms <= most_ms)
            finished = len(model.visits) >= _VISITS
            self._unsaved[member], self._losses = None, 0
        if finished:
            self._pool.remove(member)
            try:
                self._device.unload(model)
            except DeviceError as error:
                self._fail(member.record, error)

    def _keep_visits(self, member: _Member, is_sound: Callable[[Visit], bool]) -> int:
        """Returns how many were dropped. A graph leaves the pool only with all its visits, so they are made again."""
        visits = member.model.visits
        if dropped := len(visits) - len(kept := list(filter(is_sound, visits))):
            visits[:], self._unsaved[member] = kept, None
            self._retaken += dropped
        return dropped

    def _save(self) -> None:
        # Taken out first: after Ctrl-C amid a commit, saving them again could store them twice.
        members, self._unsaved = self._unsaved, {}
        if not ((references := self._references.take_visits()) or members):
            return
        with self._table.transaction():
            self._table.save_reference_visits(self._run, references)
            for member in members:
                if member.model.visits:
                    member.key = self._table.save(self._run, record := member.timed_record(), member.key)
                    self._saved[member.key] = record.rows, record.lone
                elif member.key is not None:  # All of its visits were disturbed.
                    self._table.remove(member.key)
                    del self._saved[member.key]
                    member.key = None

    def _fail(self, record: Record, error: DeviceError) -> None:
        self._save()
        self._failures.append(str(error))
        with self._table.transaction():
            self._table.save(self._run, replace(record, error=str(error)))
        if isinstance(error, WorkerLostError):
            raise error

    def _summary(self) -> Collected:
        rows, lone = sum(rows for rows, _ in self._saved.values()), sum(lone for _, lone in self._saved.values())
        warnings = self._device.warnings + self._warnings
        if self._failures:
            warnings.append(f"`hwprof export` lists each failure. The last: {self._failures[-1]}")
        counts = rows, len(self._failures), len(self._saved) - lone, lone
        return Collected(self._device.profile.name, *counts, warnings=warnings)
