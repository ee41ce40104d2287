"""Times several files side by side on a started device."""

import math
import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hwprof.budget import Budget, Progress, no_progress
from hwprof.data.fast_state import lowest_level
from hwprof.errors import DeviceError, DeviceGoneError, HwprofError, InputError, WorkerLostError
from hwprof.graph.graph import Tensor
from hwprof.graph.onnx_io.quantisers import has_quantisers
from hwprof.graph.sizes import FileToTime, GivenShapes, GivenValues
from hwprof.profiler.devices.device import Device
from hwprof.profiler.timing.known_levels import recent_level_ms, remember_readings
from hwprof.profiler.timing.summary import ENOUGH_VISITS, Measurement, summarise
from hwprof.profiler.timing.timer import Timer
from hwprof.profiler.timing.visits import LoadedModel, Visit
from hwprof.profiler.user_model import UserModel

_DEFAULT_SECONDS_PER_MODEL = 4.0
# Each model gets this many visits in slow spells, to show what they cost.
_DISTURBED_VISITS = 5
# A model is given up once the worker has been lost over it this often.
_MOST_FAULTS = 2


class Timed(NamedTuple):
    """A file's measurement, with the loaded model and the visits that it rests on."""

    measurement: Measurement
    model: LoadedModel
    visits: list[Visit]


def measure_on(
    device: Device,
    files: Sequence[FileToTime],
    clock: Budget | None,
    *,
    overtime_s: float,
    level_ms: float | None,
    counters: bool = False,
    start_up: bool = False,
    progress: Progress = no_progress,
) -> list[Timed | HwprofError]:
    """Returns each file's times, or the error that kept it from being timed.

    After `clock` has run out, models that lack calm visits get up to `overtime_s` more. `level_ms` is the profile's
    fast level, if it is known. With `counters`, the visits have the times of kernels. With `start_up`, each model's
    load time and memory are its own, without what the runtime does only once.
    """
    entries = [_Entry(str(file.path), counters, start_up) for file in files]
    for entry, file in zip(entries, files, strict=True):
        entry.read(file.shapes, file.values, device)
    waiting = [entry for entry in entries if entry.error is None]
    timer = Timer(device, lowest_level(level_ms, recent_level_ms(device)))
    try:
        while waiting:
            group = waiting[: device.kind.most_loaded_by_measure]
            group_budget = Budget(clock.left * len(group) / len(waiting)) if clock else None
            overtime_s -= _Interleaver(device, timer, group, progress).run(group_budget, overtime_s)
            del waiting[: len(group)]
    except DeviceGoneError as error:
        for entry in waiting:
            entry.error = entry.error or DeviceGoneError(str(error))
    remember_readings(device, timer.history)
    return [entry.error or entry.timed(device, timer) for entry in entries]


@dataclass(eq=False)
class _Entry:
    """One of the files to measure, with its visits or its error so far."""

    path: str
    counters: bool
    start_up: bool
    inputs: Sequence[Tensor] = ()
    warnings: list[str] = field(default_factory=list)
    model: LoadedModel | None = None
    faults: int = 0
    error: HwprofError | None = None

    def read(self, shapes: GivenShapes, values: GivenValues, device: Device) -> None:
        """Finds the file's inputs, or else sets `error`."""
        try:
            user_model = UserModel(Path(self.path), shapes, values)
            user_model.require_values()
            user_model.require_room(device.memory_bytes)
            self.inputs = user_model.inputs
            self.warnings = user_model.notes
            if device.profile.precision == "int8" and not has_quantisers(user_model.proto):
                advice = "Quantise it, or use a float profile."
                raise InputError(f"{self.path} is not quantised, so it would not run in int8. {advice}")
        except InputError as error:
            self.error = error

    def timed(self, device: Device, timer: Timer) -> Timed:
        """Returns what the model's visits say."""
        assert self.model
        measurement = summarise(
            self.model,
            timer,
            path=self.path,
            device=device.profile.name,
            shape={tensor.name: tensor.shape for tensor in self.inputs},
            warnings=self.warnings + device.warnings,
        )
        return Timed(measurement, self.model, timer.best_visits(self.model))


class _Interleaver:
    """Visits a group of models in rounds, each in a new order.

    A lost worker takes every model with it. They are then loaded again, and keep their visits.
    """

    def __init__(self, device: Device, timer: Timer, entries: Sequence[_Entry], progress: Progress) -> None:
        self._device = device
        self._timer = timer
        self._entries = entries
        self._progress = progress
        self._loaded: dict[_Entry, LoadedModel] = {}
        self._rng = random.Random(0)

    def run(self, budget: Budget | None, overtime_s: float) -> float:
        """Loads, visits and unloads the models, and returns how many seconds of the overtime that used."""
        for entry in self._entries:
            self._attempt(entry, clock=None)
        if budget:
            self._visit_within(budget, fewest_rounds=1)
        else:
            self._visit_within(Budget(_DEFAULT_SECONDS_PER_MODEL * len(self._entries)), fewest_rounds=ENOUGH_VISITS)
        overtime = Budget(overtime_s)
        self._add_missing_calm_visits(overtime)
        for model in self._loaded.values():
            with suppress(DeviceError):
                self._device.unload(model)
        return overtime.spent

    def _visit_within(self, clock: Budget, fewest_rounds: int) -> None:
        """Makes rounds for as long as at least half of one fits in the time that is left."""
        rounds = 0
        while entries := self._without_error():
            if rounds >= fewest_rounds and clock.left <= _least_round_s(entries) / 2:
                return
            rounds += 1
            self._round(entries, clock, f"round {rounds}")

    def _add_missing_calm_visits(self, overtime: Budget) -> None:
        while entries := [entry for entry in self._without_error() if self._lacks_calm_visits(entry)]:
            if overtime.left <= _least_round_s(entries):
                return
            self._round(entries, overtime, "waiting for the device's fast state")

    def _without_error(self) -> list[_Entry]:
        return [entry for entry in self._entries if entry.error is None]

    def _lacks_calm_visits(self, entry: _Entry) -> bool:
        return entry.model is not None and len(self._timer.calm_visits(entry.model)) < ENOUGH_VISITS

    def _round(self, entries: Sequence[_Entry], clock: Budget, status: str) -> None:
        for entry in self._rng.sample(entries, len(entries)):
            self._attempt(entry, clock)
            self._progress(clock.fraction, status)

    def _attempt(self, entry: _Entry, clock: Budget | None) -> None:
        """Loads the model if need be. With a `clock`, the model also takes its turn in a round."""
        while entry.error is None:
            try:
                if entry not in self._loaded:
                    self._load(entry)
                if clock:
                    self._visit_or_wait(self._loaded[entry], clock)
                return
            except WorkerLostError as error:
                self._loaded.clear()
                self._timer.forget_probe()
                entry.faults += 1
                entry.warnings.append(f"The device was restarted after a fault: {error}")
                if entry.faults >= _MOST_FAULTS:
                    entry.error = error
            except (InputError, DeviceError) as error:
                entry.error = error

    def _load(self, entry: _Entry) -> None:
        if entry.start_up:
            self._timer.find_calm()  # The probe is then the runtime's first model.
        model = self._device.load_user_model(Path(entry.path), entry.inputs, entry.counters, memory=entry.start_up)
        if entry.model:
            model.visits = entry.model.visits
        entry.model = model
        self._loaded[entry] = model

    def _visit_or_wait(self, model: LoadedModel, clock: Budget) -> None:
        if self._timer.find_calm() or len(self._timer.disturbed_visits(model)) < _DISTURBED_VISITS:
            self._timer.visit(model)
        elif clock.left > 0:
            self._timer.wait(clock.left)


def _least_round_s(entries: Sequence[_Entry]) -> float:
    """Returns the least time that one visit to each model takes."""
    return math.fsum(entry.model.call_ms for entry in entries if entry.model) / 1000
