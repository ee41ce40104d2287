"""`measure`: the real latency of users' own files."""

import math
import random
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hwprof.budget import Budget, Progress, no_progress, parse_duration
from hwprof.data.fast_state import lowest_level
from hwprof.data.workdir import PathLike, Workdir, as_paths
from hwprof.errors import DeviceError, DeviceGoneError, HwprofError, InputError, WorkerLostError
from hwprof.graph.graph import Tensor
from hwprof.graph.onnx_io.quantisers import has_quantisers
from hwprof.graph.ops import Shape
from hwprof.profiler.devices.device import Device
from hwprof.profiler.devices.registry import DeviceOptions, open_device
from hwprof.profiler.timing.known_levels import recent_level_ms, remember, stored_level_ms
from hwprof.profiler.timing.summary import ENOUGH_VISITS, Measurement, summarise
from hwprof.profiler.timing.timer import Timer
from hwprof.profiler.timing.visits import LoadedModel
from hwprof.profiler.user_model import UserModel

_SECONDS_A_MODEL = 4.0
# Without a budget, it goes on for up to this long while a model lacks calm visits.
_OVERTIME_S = 120.0
# Each model gets this many visits in slow spells, to show what they cost.
_DISTURBED_VISITS = 5
_MOST_FAULTS = 2


def measure(
    models: Iterable[PathLike],
    device: str | None = None,
    *,
    shapes: Mapping[str, Shape] | None = None,
    budget: str | float | None = None,
    threads: int | None = None,
    precision: str | None = None,
    mode: str | None = None,
    host: str | None = None,
    env: str | None = None,
    bitstream: PathLike | None = None,
    workdir: PathLike | None = None,
    progress: Progress = no_progress,
) -> list[Measurement | HwprofError]:
    """Times ONNX files side by side, while nothing else disturbs the device. One that fails gives its error.

    It takes `budget` in all. The default is a few seconds for each model, and up to two minutes more in a slow spell.
    """
    clock, folder = None if budget is None else Budget(parse_duration(budget)), Workdir(workdir)
    options = DeviceOptions(
        threads, precision, mode, host=host, env=env, bitstream=Path(bitstream) if bitstream else None
    )
    with open_device(device, folder, options) as opened:
        return measure_on(
            opened,
            as_paths(models),
            shapes or {},
            clock,
            overtime_s=0 if clock else _OVERTIME_S,
            level_ms=stored_level_ms(opened, device, folder),
            progress=progress,
        )


def measure_on(
    device: Device,
    models: Sequence[PathLike],
    shapes: Mapping[str, Shape],
    clock: Budget | None,
    *,
    overtime_s: float,
    level_ms: float | None,
    progress: Progress = no_progress,
) -> list[Measurement | HwprofError]:
    """After `clock`, models that lack calm visits get up to `overtime_s`. `level_ms` is the profile's fast level."""
    entries = [_Entry(str(model)) for model in models]
    for entry in entries:
        entry.read(shapes, device)
    waiting = [entry for entry in entries if entry.error is None]
    timer = Timer(device, lowest_level(level_ms, recent_level_ms(device)))
    try:
        while group := waiting[: device.kind.most_measured]:
            share = clock and Budget(clock.left * len(group) / len(waiting))
            overtime_s -= _Interleaver(device, timer, group, progress).run(share, overtime_s)
            del waiting[: len(group)]
    except DeviceGoneError as error:
        for entry in waiting:
            entry.error = entry.error or error
    remember(device, timer.history)
    return [entry.error or entry.summarise(device, timer) for entry in entries]


@dataclass(eq=False)
class _Entry:
    path: str
    inputs: Sequence[Tensor] = ()
    notes: list[str] = field(default_factory=list)
    model: LoadedModel | None = None
    faults: int = 0
    error: HwprofError | None = None

    def read(self, shapes: Mapping[str, Shape], device: Device) -> None:
        try:
            file = UserModel(Path(self.path), shapes)
            file.require_room(device.memory_bytes)
            self.inputs, self.notes = file.inputs, file.notes
            if device.profile.precision == "int8" and not has_quantisers(file.model):
                cure = "Quantise it, or use a float profile."
                raise InputError(f"{self.path} is not quantised, so it would not run in int8. {cure}")
        except InputError as error:
            self.error = error

    def summarise(self, device: Device, timer: Timer) -> Measurement:
        assert self.model
        shape = {tensor.name: tensor.shape for tensor in self.inputs}
        return summarise(self.model, timer, self.path, device.profile.name, shape, self.notes + device.warnings)


class _Interleaver:
    """Visits models in turn. A fault takes every model with it: they are loaded again, and keep their visits."""

    def __init__(self, device: Device, timer: Timer, entries: Sequence[_Entry], progress: Progress) -> None:
        self._device, self._timer, self._entries, self._progress = device, timer, entries, progress
        self._loaded: dict[_Entry, LoadedModel] = {}
        self._rng = random.Random(0)

    def run(self, budget: Budget | None, overtime_s: float) -> float:
        """Returns how much of the overtime it used."""
        for entry in self._entries:
            self._attempt(entry, None)
        clock = budget or Budget(_SECONDS_A_MODEL * len(self._entries))
        rounds, fewest_rounds = 0, 1 if budget else ENOUGH_VISITS
        while (live := self._live()) and (rounds < fewest_rounds or clock.left > _round_s(live) / 2):
            rounds += 1
            self._round(live, clock, f"round {rounds}")
        overtime = Budget(overtime_s)
        while (lacking := list(filter(self._lacks_calm_visits, self._live()))) and overtime.left > _round_s(lacking):
            self._round(lacking, overtime, "waiting for the device's fast state")
        for model in self._loaded.values():
            with suppress(DeviceError):
                self._device.unload(model)
        return overtime.spent

    def _live(self) -> list[_Entry]:
        return [entry for entry in self._entries if entry.error is None]

    def _lacks_calm_visits(self, entry: _Entry) -> bool:
        return entry.model is not None and len(self._timer.calm_visits(entry.model)) < ENOUGH_VISITS

    def _round(self, entries: Sequence[_Entry], clock: Budget, status: str) -> None:
        for entry in self._rng.sample(entries, len(entries)):
            self._attempt(entry, clock)
            self._progress(clock.fraction, status)

    def _attempt(self, entry: _Entry, clock: Budget | None) -> None:
        """Loads the model if need be. With a `clock`, it also takes its turn."""
        while entry.error is None:
            try:
                if entry not in self._loaded:
                    model = self._device.load_user_model(Path(entry.path), entry.inputs)
                    model.visits = entry.model.visits if entry.model else []
                    entry.model = self._loaded[entry] = model
                if clock:
                    self._visit_or_wait(self._loaded[entry], clock)
                return
            except WorkerLostError as error:
                self._loaded.clear()
                self._timer.forget_probe()
                entry.faults += 1
                entry.notes.append(f"The device was restarted after a fault: {error}")
                entry.error = error if entry.faults >= _MOST_FAULTS else None
            except (InputError, DeviceError) as error:
                entry.error = error

    def _visit_or_wait(self, model: LoadedModel, clock: Budget) -> None:
        if self._timer.find_calm() or len(self._timer.disturbed_visits(model)) < _DISTURBED_VISITS:
            self._timer.visit(model)
        elif clock.left > 0:
            self._timer.wait(clock.left)


def _round_s(entries: Sequence[_Entry]) -> float:
    """The least time that a visit to each takes."""
    return math.fsum(entry.model.call_ms for entry in entries if entry.model) / 1000
