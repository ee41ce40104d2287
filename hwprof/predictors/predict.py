"""`predict`: several models, at several sizes, on several devices, held against limits."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from hwprof.budget import Progress, no_progress
from hwprof.data.results import Results
from hwprof.data.workdir import PathLike, Workdir, as_paths
from hwprof.errors import HwprofError, InputError
from hwprof.graph.given import GivenModel, GivenModels, NamedModel, named_model, named_models
from hwprof.graph.onnx_io.inputs import require_all_used
from hwprof.graph.sizes import GivenShapes, GivenValues
from hwprof.predictors.file import read_predictor
from hwprof.predictors.gate import Gate, parse_memory, parse_percentage
from hwprof.predictors.model.latency import LatencyModel
from hwprof.predictors.opened_model import OpenedModel, SizedModel, size_combinations
from hwprof.predictors.prediction import Prediction
from hwprof.predictors.staleness import staleness_warnings


class UnsuitedError(InputError):
    """A model that was read has no prediction on one device, or cannot be compared with its baseline."""


class Target(NamedTuple):
    """A device to predict on. `name` tells it from the others, and `warnings` are about its predictor."""

    name: str
    latency_model: LatencyModel
    warnings: Sequence[str] = ()

    def predict(self, model: SizedModel) -> Prediction:
        return replace(model.predict(self.latency_model, self.warnings), device=self.name)


class Baseline(NamedTuple):
    """The model to compare with, and its device if that is not each model's own."""

    model: NamedModel
    target: Target | None = None


def predict(
    models: GivenModels,
    devices: PathLike | Iterable[PathLike] | None = None,
    *,
    example: Any = None,
    shapes: GivenShapes | None = None,
    values: GivenValues | None = None,
    paired: bool = False,
    max_latency_ms: float | None = None,
    safe: bool = False,
    max_memory: str | int | None = None,
    baseline: GivenModel | None = None,
    baseline_device: PathLike | None = None,
    max_slowdown: str | float | None = None,
    allow_unknown: bool = False,
    workdir: PathLike | None = None,
    progress: Progress = no_progress,
) -> Results[Prediction | InputError]:
    """Predicts each model at each size on each device, and holds it against any limits.

    Args:
        models: One model, a list, or a dictionary of them by name. Each is as for `Predictor.predict`.
        devices: One predictor or several, each as for `load_predictor`. Default: the work folder's only one.
        example: The inputs with which a PyTorch module is exported.
        shapes: As for `Predictor.predict`. An axis may have a list of sizes. A model takes only the names that it has.
        values: Likewise, the values of inputs that are settings.
        paired: Takes several lists of sizes in step, and not in every combination.
        max_latency_ms: The limit on latency.
        safe: Compares that limit with the top of the 90% interval, or with the disturbed time if that is higher.
        max_memory: The limit on memory, in bytes or like `"64MB"`.
        baseline: A model to compare each with.
        baseline_device: The baseline's predictor. Default: that of the model beside it.
        max_slowdown: The limit on how much slower than the baseline a model is, as a fraction or like `"5%"`.
        allow_unknown: Compares the limits with the predictions as they are, and not with their worst cases.
        workdir: The work folder. Default: `$HWPROF_WORKDIR`, or `./hwprof-work`.
        progress: Is called with the fraction done and a line of status.

    Returns:
        For each model in turn, each of its sizes and each device: the prediction, or the error that took its place.

    Raises:
        InputError: If an option, a predictor or the baseline cannot be used.
    """
    if baseline is None and max_slowdown is not None:
        raise InputError("--max-slowdown needs a model to compare with. Name it with --baseline.")
    slowdown = parse_percentage(max_slowdown) if isinstance(max_slowdown, str) else max_slowdown
    memory_bytes = parse_memory(max_memory) if isinstance(max_memory, str) else max_memory
    gate = Gate(max_latency_ms, safe, allow_unknown=allow_unknown, max_memory_bytes=memory_bytes)
    named: Sequence[PathLike | None] = as_paths(devices or ()) or [None]
    opener = TargetOpener(Workdir(workdir), [*named, *filter(None, [baseline_device])])
    targets = list(dict.fromkeys(map(opener.open, named)))
    return predict_on(
        targets,
        named_models(models, example),
        shapes or {},
        values or {},
        paired=paired,
        gate=gate,
        baseline=open_baseline(baseline, baseline_device, example, opener),
        max_slowdown=slowdown,
        progress=progress,
    )


class TargetOpener:
    """Opens predictors, each only once. Those of `devices` whose profiles share a name are called as typed."""

    def __init__(self, workdir: Workdir, devices: Iterable[PathLike | None] = ()) -> None:
        self._workdir = workdir
        self._read = cache(read_predictor)
        self._targets: dict[Path, Target] = {}
        self._paths_by_name: dict[str, set[Path]] = defaultdict(set)
        for device in devices:
            with suppress(HwprofError):  # `open` raises it again.
                path = workdir.choose_predictor(device)
                self._paths_by_name[self._read(path).profile.name].add(path.resolve())

    def open(self, device: PathLike | None) -> Target:
        path = self._workdir.choose_predictor(device)
        parameters = self._read(path)
        if path.resolve() not in self._targets:
            name = parameters.profile.name
            if len(self._paths_by_name[name]) > 1 and device is not None:
                name = os.fspath(device)
            warnings = tuple(staleness_warnings(parameters, path, self._workdir))
            self._targets[path.resolve()] = Target(name, LatencyModel(parameters), warnings)
        return self._targets[path.resolve()]


def open_baseline(
    model: GivenModel | None, device: PathLike | None, example: Any, opener: TargetOpener
) -> Baseline | None:
    """Returns what --baseline and --baseline-device name."""
    if model is not None:
        return Baseline(named_model(model, example), None if device is None else opener.open(device))
    if device is not None:
        raise InputError("--baseline-device needs a model to compare with. Name it with --baseline.")
    return None


def predict_on(
    targets: Sequence[Target],
    models: Sequence[NamedModel],
    shapes: GivenShapes,
    values: GivenValues,
    *,
    paired: bool = False,
    gate: Gate | None = None,
    baseline: Baseline | None = None,
    max_slowdown: float | None = None,
    progress: Progress = no_progress,
) -> Results[Prediction | InputError]:
    """Does what `predict` does, with predictors that are open. `gate` has the limits that need no baseline."""
    gates = _Gates(gate or Gate(), baseline, max_slowdown, shapes, values)
    results: Results[Prediction | InputError] = Results()
    taken = set(gates.taken)
    for index, given in enumerate(models):
        progress(index / len(models), given.name)
        try:
            model = OpenedModel(given, shapes, values)
        except InputError as error:
            results += [_failed(error, given.name, target, {}) for target in targets]
            # It may be the one that has these names.
            taken |= {*shapes, *values}
            continue
        taken |= model.taken
        # A lone model's error can list the names that it does have.
        take_all = len(models) == 1 and taken == model.taken
        for axes in size_combinations(gates.swept | model.swept, paired):
            results += _at_one_size(model, axes, take_all, targets, gates)
        if take_all:
            return results
    require_all_used(shapes, values, taken)
    return results


class _Gates:
    """Gives the gate for each device and size, whose baseline is predicted there."""

    def __init__(
        self,
        gate: Gate,
        baseline: Baseline | None,
        max_slowdown: float | None,
        shapes: GivenShapes,
        values: GivenValues,
    ) -> None:
        self._gate = gate
        self._max_slowdown = max_slowdown
        self._model: OpenedModel | None = None
        self._target = baseline.target if baseline else None
        self._sized: dict[str, SizedModel] = {}
        self._predictions: dict[tuple[str, int], Prediction] = {}
        if baseline:
            try:
                self._model = OpenedModel(baseline.model, shapes, values)
            except InputError as error:
                raise InputError(f"--baseline {baseline.model.name}: {error}") from error
        self.taken = self._model.taken if self._model else set()
        self.swept = self._model.swept if self._model else {}

    def baseline_at(self, axes: Mapping[str, int]) -> SizedModel | None:
        """Returns the baseline at those of the sizes that it has. What is wrong with it ends the whole command."""
        sizes = str([axes[axis] for axis in self.swept])
        if self._model and sizes not in self._sized:
            try:
                self._sized[sizes] = self._model.at(axes)
            except InputError as error:
                raise InputError(f"--baseline {self._model.name}: {error}") from error
        return self._sized.get(sizes)

    def check(self, prediction: Prediction, target: Target, baseline: SizedModel | None) -> Prediction:
        """Holds a prediction on `target` against the limits."""
        if baseline is None:
            return self._gate.check(prediction)
        target = self._target or target
        key = target.name, id(baseline)
        if key not in self._predictions:
            try:
                self._predictions[key] = target.predict(baseline)
            except InputError as error:
                raise InputError(f"--baseline {baseline.name}: {error}") from error
        gate = replace(self._gate, baseline=self._predictions[key], max_slowdown=self._max_slowdown)
        checked = gate.check(prediction)
        return replace(checked, baseline=f"{baseline.name} on {target.name}") if self._target else checked


def _at_one_size(
    model: OpenedModel, axes: Mapping[str, int], take_all: bool, targets: Sequence[Target], gates: _Gates
) -> Iterator[Prediction | InputError]:
    baseline = gates.baseline_at(axes)
    try:
        sized = model.at(axes, take_all=take_all)
        if baseline and (model.taken < gates.taken or gates.taken < model.taken):
            _require_same_inputs(sized, baseline, min(model.taken ^ gates.taken))
    except InputError as error:
        yield from (_failed(error, model.name, target, axes) for target in targets)
        return
    for target in targets:
        try:
            yield gates.check(replace(target.predict(sized), axes=dict(axes)), target, baseline)
        except InputError as error:
            yield UnsuitedError(str(error)).about(model.name, target.name, axes)


def _require_same_inputs(model: SizedModel, baseline: SizedModel, one_sided: str) -> None:
    """Refuses a comparison in which a size has changed only one of the two models."""
    shapes = [sorted(tensor.shape for tensor in one.converted.graph.inputs) for one in (model, baseline)]
    if shapes[0] != shapes[1]:
        raise InputError(
            f"Only one of it and the baseline has {one_sided!r}, and their inputs then differ in size, so they do not "
            "compare. Give the size that the other is fixed at, or export both with that axis."
        )


def _failed(error: InputError, model: str, target: Target, axes: Mapping[str, int]) -> InputError:
    """Returns an error that says whose it is. It has no traceback, which would keep the model in memory."""
    return InputError(str(error)).about(model, target.name, axes)
