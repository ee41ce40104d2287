"""`measure`: the real latency of users' own files."""

import random
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hwprof.budget import Budget, Progress, no_progress, parse_duration
from hwprof.errors import DeviceError, DeviceGoneError, HwprofError, InputError, WorkerLostError
from hwprof.graph.graph import Tensor
from hwprof.graph.onnx_io.model_file import is_quantised
from hwprof.graph.ops import Shape
from hwprof.profiler.device import Device
from hwprof.profiler.kinds import DeviceOptions, open_device
from hwprof.profiler.own_file import OwnFile
from hwprof.profiler.visits import LoadedModel
from hwprof.workdir import PathLike, Workdir, as_paths

_SECONDS_A_MODEL = 4.0
_FEWEST_VISITS = 5
_MOST_FAULTS = 2


@dataclass(frozen=True)
class Measurement:
    """`samples_ms` has the median of each visit; `latency_ms` is their median, and `p95_ms` is over single calls.

    Where the device tells, `device_ms` and `transfer_ms` split the latency, and `conditions` is its last state.
    """

    model: str
    device: str
    shape: dict[str, Shape]
    latency_ms: float
    p95_ms: float
    samples_ms: list[float]
    warnings: list[str]
    source: str = "measured"
    device_ms: float | None = None
    transfer_ms: float | None = None
    conditions: dict[str, Any] = field(default_factory=dict)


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
    """Times ONNX files side by side, for `budget` in all or a few seconds each. One that fails gives its error."""
    clock = None if budget is None else Budget(parse_duration(budget))
    options = DeviceOptions(
        threads, precision, mode, host=host, env=env, bitstream=Path(bitstream) if bitstream else None
    )
    with open_device(device, Workdir(workdir), options) as opened:
        return measure_on(opened, as_paths(models), shapes or {}, clock, progress)


def measure_on(
    device: Device,
    models: Sequence[PathLike],
    shapes: Mapping[str, Shape],
    clock: Budget | None,
    progress: Progress = no_progress,
) -> list[Measurement | HwprofError]:
    entries = [_Entry(str(model)) for model in models]
    for entry in entries:
        entry.read(shapes, device)
    waiting = [entry for entry in entries if entry.error is None]
    try:
        while group := waiting[: device.kind.most_measured]:
            share = clock and Budget(clock.left * len(group) / len(waiting))
            _Interleaver(device, group).run(share, progress)
            del waiting[: len(group)]
    except DeviceGoneError as error:
        for entry in waiting:
            entry.error = entry.error or error
    return [entry.error or _summarise(entry, device) for entry in entries]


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
            file = OwnFile(Path(self.path), shapes)
            file.require_room(device.memory_bytes)
            self.inputs, self.notes = file.inputs, file.notes
            if device.profile.precision == "int8" and not is_quantised(file.model):
                cure = "Quantise it, or use a float profile."
                raise InputError(f"{self.path} is not quantised, so it would not run in int8. {cure}")
        except InputError as error:
            self.error = error


class _Interleaver:
    """A fault takes every model with it. They are loaded again, and keep their visits."""

    def __init__(self, device: Device, entries: Sequence[_Entry]) -> None:
        self._device, self._entries = device, entries
        self._loaded: dict[_Entry, LoadedModel] = {}

    def run(self, budget: Budget | None, progress: Progress) -> None:
        for entry in self._entries:
            self._attempt(entry, visit=False)
        rng, rounds = random.Random(0), 0
        clock, fewest = (budget, 1) if budget else (Budget(_SECONDS_A_MODEL * len(self._entries)), _FEWEST_VISITS)
        while live := [entry for entry in self._entries if entry.error is None]:
            if rounds >= fewest and clock.left < sum(e.model.latency_ms for e in live if e.model) / 2000:
                break
            rounds += 1
            for entry in rng.sample(live, len(live)):
                self._attempt(entry, visit=True)
                progress(clock.fraction, f"round {rounds}")
        for model in self._loaded.values():
            with suppress(DeviceError):
                self._device.unload(model)

    def _attempt(self, entry: _Entry, visit: bool) -> None:
        while entry.error is None:
            try:
                if entry not in self._loaded:
                    model = self._device.load_own_file(Path(entry.path), entry.inputs)
                    model.visits = entry.model.visits if entry.model else []
                    entry.model = self._loaded[entry] = model
                if visit:
                    self._device.visit(self._loaded[entry])
                return
            except WorkerLostError as error:
                self._loaded.clear()
                entry.faults += 1
                entry.notes.append(f"The device was restarted after a fault: {error}")
                entry.error = error if entry.faults >= _MOST_FAULTS else None
            except (InputError, DeviceError) as error:
                entry.error = error


def _summarise(entry: _Entry, device: Device) -> Measurement:
    model, warnings = entry.model, entry.notes + device.warnings
    assert model
    samples = [visit.median_ms for visit in model.visits]
    low, high = np.percentile(samples, [25, 75])
    if len(samples) < _FEWEST_VISITS:
        warnings.append(f"There was time for only {len(samples)} of {_FEWEST_VISITS} visits. Give a longer --budget.")
    elif (spread := (high - low) / model.latency_ms) > 0.1:
        warnings.append(f"Timings spread by {spread:.0%}. Close other programs, or give a longer --budget.")
    p95 = np.percentile([call for visit in model.visits for call in visit.calls_ms], 95)
    return Measurement(
        entry.path,
        device.profile.name,
        {tensor.name: tensor.shape for tensor in entry.inputs},
        model.latency_ms,
        max(float(p95), model.latency_ms),
        samples,
        warnings,
        device_ms=model.device_ms,
        transfer_ms=None if model.device_ms is None else model.latency_ms - model.device_ms,
        conditions=model.visits[-1].conditions,
    )
