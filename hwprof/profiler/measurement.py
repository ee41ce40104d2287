"""`measure`: the real latency of users' own files."""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hwprof.budget import Budget, Progress, no_progress, parse_duration
from hwprof.errors import DeviceError, InputError, WorkerLostError
from hwprof.graph.onnx_io.model_file import open_model, settle_inputs
from hwprof.graph.ops import Shape
from hwprof.profiler.device import Device, LoadedModel
from hwprof.profiler.kinds import open_device
from hwprof.workdir import PathLike, Workdir

_SECONDS_A_MODEL = 4.0
_FEWEST_VISITS = 5
_VISIT_MS = 30.0


@dataclass(frozen=True)
class Measurement:
    """`samples_ms` has the median of each visit; `latency_ms` is their median, and `p95_ms` is over single calls."""

    model: str
    device: str
    shape: dict[str, Shape]
    latency_ms: float
    p95_ms: float
    samples_ms: list[float]
    warnings: list[str]
    source: str = "measured"


def measure(
    models: Iterable[PathLike],
    device: str | None = None,
    *,
    shapes: Mapping[str, Shape] | None = None,
    budget: str | float | None = None,
    threads: int | None = None,
    precision: str | None = None,
    workdir: PathLike | None = None,
    progress: Progress = no_progress,
) -> list[Measurement | InputError]:
    """Times ONNX files side by side, for `budget` in all or a few seconds each. A bad file gives its error."""
    paths = [str(model) for model in models]
    clock = None if budget is None else Budget(parse_duration(budget))
    with open_device(device, Workdir(workdir), threads, precision) as opened:
        entries = [_load(opened, Path(path), shapes or {}) for path in paths]
        loaded = [entry.model for entry in entries if isinstance(entry, _Entry)]
        _interleave(opened, loaded, clock or Budget(_SECONDS_A_MODEL * len(loaded)), progress)
        return [
            _summarise(path, opened.profile.name, entry) if isinstance(entry, _Entry) else entry
            for path, entry in zip(paths, entries, strict=True)
        ]


@dataclass(frozen=True)
class _Entry:
    model: LoadedModel
    shape: dict[str, Shape]
    notes: list[str]


def _load(device: Device, path: Path, shapes: Mapping[str, Shape]) -> _Entry | InputError:
    try:
        inputs, notes = settle_inputs(open_model(path), shapes)
        return _Entry(device.load(path, inputs, counters=False), {t.name: t.shape for t in inputs}, notes)
    except InputError as error:
        return error
    except WorkerLostError as error:
        raise DeviceError(f"{path} brought the runtime down: {error}. Measure the other models without it.") from error
    except DeviceError as error:
        return InputError(f"{device.profile.runtime} cannot run {path}; change or export it again. It says: {error}")


def _interleave(device: Device, models: Sequence[LoadedModel], clock: Budget, progress: Progress) -> None:
    rng, rounds = random.Random(0), 0
    while models and (rounds < _FEWEST_VISITS or clock.left > 0):
        rounds += 1
        for model in rng.sample(models, len(models)):
            device.visit(model, _VISIT_MS)
            progress(clock.fraction, f"round {rounds}")


def _summarise(path: str, device: str, entry: _Entry) -> Measurement:
    model, warnings = entry.model, list(entry.notes)
    samples = [visit.median_ms for visit in model.visits]
    low, high = np.percentile(samples, [25, 75])
    if (spread := (high - low) / model.latency_ms) > 0.1:
        warnings.append(f"Timings spread by {spread:.0%}. Close other programs, or give a longer --budget.")
    p95 = np.percentile([call for visit in model.visits for call in visit.calls_ms], 95)
    return Measurement(
        path, device, entry.shape, model.latency_ms, max(float(p95), model.latency_ms), samples, warnings
    )
