"""Times sampled graphs on a device, and stores the rows as it goes."""

import random
from dataclasses import dataclass, field, replace
from typing import Any

from hwprof.budget import Budget, Progress
from hwprof.data.fast_state import PROBE_MS, THROTTLES, level_of
from hwprof.data.records import Record
from hwprof.data.table import Table
from hwprof.errors import DeviceError, DeviceGoneError, WorkerLostError
from hwprof.graph.counter_map import CounterMap
from hwprof.profiler.collect.counters import timed_record
from hwprof.profiler.collect.sampling.sampler import Sampler, memory_bytes
from hwprof.profiler.devices.device import VISIT_MS, Device
from hwprof.profiler.timing.probe import probe_graph
from hwprof.profiler.timing.timer import Timer
from hwprof.profiler.timing.visits import LoadedModel, Visit
from hwprof.units import duration

# More graphs teach more than further visits do.
_CALM_VISITS = 2
_MOST_VISITS = 8
_FEWEST_CALLS = 3
# Even the fast state wanders, so a graph stays loaded and its visits are spread out.
_REVISIT_S = 3.0
_LONE_VISIT_MS = 2.0
# A visit's warm-up and its reading of the probe take about this long, besides two calls.
_VISIT_OVERHEAD_MS = 25.0
_POOL_BYTES = 4 << 30
# No graph joins while the visits that are owed would take more than this share of the time that is left.
_MOST_OWED_SHARE = 0.25
_SAVE_INTERVAL_S = 2.0
_UNLOAD_S = 0.015
_LOAD_TIMEOUT_S = 60.0
_MOST_LOSSES_IN_A_ROW = 6
# Compiling needs no calm, so a run gets most of its rows if the device is calm for this share of the time.
_ENOUGH_CALM_SHARE = 0.2
_NOTABLE_DRIFT = 0.1


@dataclass(frozen=True)
class Collected:
    """`rows` counts the timings that this run added, and `failed` the graphs that the device refused.

    `retaken` counts the visits that were disturbed, and `disturbed_share` is the part of the time in slow spells. With
    `throttles`, the load itself brings those on. If the fast state was too rarely seen, `more_time_s` is the budget for
    another run. `drift` is the fraction by which this run's fast level is above that of the earlier runs.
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
    disturbed_share: float = 0.0
    throttles: bool = False
    more_time_s: float | None = None


def load_timeout_s(clock: Budget) -> float:
    return min(_LOAD_TIMEOUT_S, max(clock.left + clock.seconds / 20, 10))


def timing_seconds(call_ms: float, lone: bool) -> float:
    """About how long the visits of one graph take, with their warm-ups."""
    span_ms = max(_LONE_VISIT_MS if lone else VISIT_MS, call_ms)
    return _CALM_VISITS * (span_ms + 2 * call_ms + _VISIT_OVERHEAD_MS) / 1000


@dataclass(eq=False)
class _Member:
    record: Record
    model: LoadedModel
    counters: CounterMap
    memory: int
    key: int | None = None
    due: float = 0.0
    visit_s: float = 0.0
    calm_visits: int = 0

    @property
    def owed_s(self) -> float:
        return (_CALM_VISITS - self.calm_visits) * self.visit_s + _UNLOAD_S


class Collector:
    """Keeps a pool of compiled graphs. Each leaves once it has enough calm visits.

    While the device is calm, it visits the graphs that are due. Otherwise it compiles new ones, or waits.
    """

    def __init__(self, device: Device, table: Table, run: int, sampler: Sampler, rng: random.Random) -> None:
        self._device, self._table, self._run, self._sampler, self._rng = device, table, run, sampler, rng
        self._earlier_level_ms = level_of(table.probe_readings(device.profile.name))
        self._timer = Timer(device, self._earlier_level_ms)
        self._pool: list[_Member] = []
        self._unsaved: dict[_Member, None] = {}
        self._saved: dict[int, tuple[int, bool]] = {}
        self._saved_readings = 0
        self._failures: list[str] = []
        self._warnings: list[str] = []
        self._losses = self._retaken = 0
        self._pool_bytes = min(_POOL_BYTES, (device.memory_bytes or 4 * _POOL_BYTES) / 4)

    def run(self, clock: Budget, progress: Progress) -> Collected:
        self._device.deadline = clock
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
        return self._with_device_state(self._summary(), clock)

    def _fill(self, clock: Budget, progress: Progress) -> None:
        next_save = 0.0
        while clock.left > 0 or not (self._saved or self._unsaved or self._failures):
            try:
                self._step(clock)
            except WorkerLostError as error:
                self._pool.clear()  # Its members keep the visits that they had.
                self._timer.forget_probe()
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
        member = min(self._pool, key=lambda member: member.due, default=None)
        has_room = self._has_room(clock)
        if member and (member.due <= clock.spent or not has_room):
            if self._find_calm(None if has_room else clock):
                self._visit(member, clock)
                return
            if not has_room:
                return
        # A first visit is made in any state. A disturbed one tells what the slow state costs.
        if member := self._admit(clock):
            self._find_calm()
            self._visit(member, clock)

    def _has_room(self, clock: Budget) -> bool:
        return (
            sum(member.memory for member in self._pool) <= self._pool_bytes
            and len(self._pool) < self._device.kind.most_collected
            and sum(member.owed_s for member in self._pool) <= _MOST_OWED_SHARE * clock.left
        ) or not self._pool

    def _find_calm(self, patience: Budget | None = None) -> bool:
        """With `patience`, it also waits for a moment if the device is disturbed."""
        try:
            calm = self._timer.find_calm()
            if patience and not calm:
                self._timer.wait(patience.left)
        except WorkerLostError as error:
            self._fail(Record(probe_graph(self._device.kind.probe_batch), "probe", lone=False), error)
        return calm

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
            self._timer.visit(model, _LONE_VISIT_MS if member.record.lone else VISIT_MS)
        except DeviceError as error:
            self._fail(member.record, error)
            finished = True
        else:
            member.visit_s, member.due = clock.spent - start, clock.spent + _REVISIT_S * self._rng.uniform(0.5, 1.5)
            if len(model.visits) == 1:
                self._sampler.observe(self._timed_record(member))
            calm = self._timer.calm_visits(model)
            member.calm_visits = len(calm)
            if model.visits[-1] not in calm:
                self._retaken += 1
            finished = len(calm) >= _CALM_VISITS or len(model.visits) >= _MOST_VISITS
            self._unsaved[member], self._losses = None, 0
        if finished:
            self._pool.remove(member)
            try:
                self._device.unload(model)
            except DeviceError as error:
                self._fail(member.record, error)

    def _timed_record(self, member: _Member) -> Record:
        visits = member.model.visits
        record = timed_record(member.record, member.counters, visits, self._timer.best_places(visits))
        return replace(record, conditions=list(map(self._conditions, visits)))

    def _conditions(self, visit: Visit) -> dict[str, Any]:
        conditions = dict(visit.conditions)
        if visit.probe_ms is not None:
            conditions[PROBE_MS] = round(visit.probe_ms, 5)
        if self._timer.throttles:
            conditions[THROTTLES] = True
        return conditions

    def _save(self) -> None:
        # Taken out first: after Ctrl-C amid a commit, saving them again could store them twice.
        members, self._unsaved = self._unsaved, {}
        readings = self._timer.history[self._saved_readings :]
        self._saved_readings += len(readings)
        if not (readings or members):
            return
        with self._table.transaction():
            self._table.save_probe_readings(self._run, readings)
            for member in members:
                member.key = self._table.save(self._run, record := self._timed_record(member), member.key)
                self._saved[member.key] = record.rows, record.lone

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

    def _with_device_state(self, done: Collected, clock: Budget) -> Collected:
        """Adds what the probe's readings say of this run."""
        timer, warnings, drift, more_time_s = self._timer, list(done.warnings), None, None
        own_level_ms = level_of(timer.history)
        if own_level_ms and self._earlier_level_ms:
            drift = own_level_ms / self._earlier_level_ms - 1
        if (missing_share := _ENOUGH_CALM_SHARE - (1 - timer.disturbed_share)) > 0:
            more_time_s = timer.time_needed_s(missing_share * clock.seconds)
            warnings.append(
                f"The device was in its fast state for only {1 - timer.disturbed_share:.0%} of the run, and `fit` "
                f"needs timings from that state. Collect for about {duration(more_time_s)} more, best with other "
                "programs stopped. If the device has become slower for good, collect under a new --name."
            )
        if drift is not None and 1 / (1 + drift) > 1 + _NOTABLE_DRIFT:
            warnings.append(
                f"The device took {-drift:.0%} less time than ever in this profile's earlier runs, so those were "
                "disturbed throughout. `fit` will leave their rows out."
            )
        return replace(
            done,
            warnings=warnings,
            retaken=self._retaken,
            drift=drift,
            disturbed_share=timer.disturbed_share,
            throttles=timer.throttles,
            more_time_s=more_time_s,
        )
