"""`measure`: the real latency of users' own files."""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hwprof.budget import Budget, Progress, no_progress, parse_duration
from hwprof.errors import InputError
from hwprof.graph.onnx_io.model_file import open_model, settle_inputs
from hwprof.graph.ops import Shape
from hwprof.profiler.device import Device, LoadedModel
from hwprof.profiler.kinds import open_device
from hwprof.workdir import PathLike, Workdir, as_paths

_SECONDS_A_MODEL = 4.0
_FEWEST_VISITS = 5
_QUANTISERS = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}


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
    paths = [str(model) for model in as_paths(models)]
    clock = None if budget is None else Budget(parse_duration(budget))
    with open_device(device, Workdir(workdir), threads, precision) as opened:
        entries = [_load(opened, Path(path), shapes or {}) for path in paths]
        loaded = [entry.model for entry in entries if isinstance(entry, _Entry)]
        _interleave(opened, loaded, clock, progress)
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
        model = open_model(path)
        inputs, notes = settle_inputs(model, shapes)
        if device.profile.precision == "int8" and not _QUANTISERS & {node.op_type for node in model.graph.node}:
            return InputError(
                f"{path} is not quantised, so it would not run in int8. Quantise it, or use a float profile."
            )
        return _Entry(device.load_own_file(path, inputs), {t.name: t.shape for t in inputs}, notes + device.warnings)
    except InputError as error:
        return error


def _interleave(device: Device, models: Sequence[LoadedModel], budget: Budget | None, progress: Progress) -> None:
    rng, rounds = random.Random(0), 0
    clock, fewest = (budget, 1) if budget else (Budget(_SECONDS_A_MODEL * len(models)), _FEWEST_VISITS)
    while models and (rounds < fewest or clock.left > sum(model.latency_ms for model in models) / 2000):
        rounds += 1
        for model in rng.sample(models, len(models)):
            device.visit(model)
            progress(clock.fraction, f"round {rounds}")


def _summarise(path: str, device: str, entry: _Entry) -> Measurement:
    model, warnings = entry.model, list(entry.notes)
    samples = [visit.median_ms for visit in model.visits]
    low, high = np.percentile(samples, [25, 75])
    if len(samples) < _FEWEST_VISITS:
        warnings.append(f"There was time for only {len(samples)} visits. Give a longer --budget.")
    elif (spread := (high - low) / model.latency_ms) > 0.1:
        warnings.append(f"Timings spread by {spread:.0%}. Close other programs, or give a longer --budget.")
    p95 = np.percentile([call for visit in model.visits for call in visit.calls_ms], 95)
    return Measurement(
        path, device, entry.shape, model.latency_ms, max(float(p95), model.latency_ms), samples, warnings
    )
