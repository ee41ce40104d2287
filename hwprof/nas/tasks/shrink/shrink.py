"""`shrink`, which makes a search space of a trained model, and runs the search engine on it."""

import hashlib
import shlex
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from hwprof.budget import Budget, Progress, no_progress, seconds_allowed
from hwprof.data.outputs import Outputs
from hwprof.data.workdir import PathLike, Workdir, as_path
from hwprof.documents import DAMAGE, decode
from hwprof.errors import InputError
from hwprof.graph.loader import model_files
from hwprof.graph.onnx_io.reader import from_onnx
from hwprof.graph.sizes import GivenShapes, GivenValues, as_options
from hwprof.nas.engine.options import SearchOptions, count_workers
from hwprof.nas.engine.preparation import stored_settings
from hwprof.nas.engine.stages import SearchStages
from hwprof.nas.limits import Limits, parse_count
from hwprof.nas.objectives import ERROR
from hwprof.nas.results.journal import changed_settings
from hwprof.nas.search import run_search
from hwprof.nas.tasks.classification.scaling import parse_scaling
from hwprof.nas.tasks.description import TaskKind
from hwprof.nas.tasks.shrink.deployment import ShrinkDeployment
from hwprof.nas.tasks.shrink.description import SPACE_NAME
from hwprof.nas.tasks.shrink.int8 import float_and_int8_predictors
from hwprof.nas.tasks.shrink.original import Original, open_original
from hwprof.nas.tasks.shrink.planning.plan import Form
from hwprof.nas.tasks.shrink.preparation import FINDINGS, Findings, Preparation
from hwprof.nas.tasks.shrink.result import ShrinkResult
from hwprof.nas.tasks.shrink.samples.reading import read_samples
from hwprof.nas.tasks.shrink.task import ShrinkTask
from hwprof.nas.tasks.shrink.verdict import gate_warnings, with_search
from hwprof.predictors.file import read_predictor
from hwprof.predictors.gate import Gate, parse_percentage
from hwprof.predictors.model.latency import LatencyModel
from hwprof.profile import check_name
from hwprof.profiler.devices.base import DeviceOptions

_STRATEGY = "sweep"


def shrink(
    model: PathLike,
    device: PathLike | None = None,
    *,
    data: PathLike,
    max_latency: float | str,
    out: PathLike | None = None,
    scaling: str | None = None,
    keep_input: bool = False,
    keep_float: bool = False,
    min_agreement: float = 0.8,
    budget: str | float | None = None,
    max_params: str | float | None = None,
    max_macs: str | float | None = None,
    safe: bool = False,
    shapes: GivenShapes | None = None,
    values: GivenValues | None = None,
    seed: int = 0,
    run: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    host: str | None = None,
    env: str | None = None,
    overwrite: bool = False,
    workdir: PathLike | None = None,
    progress: Progress = no_progress,
) -> ShrinkResult:
    """Cuts a trained model until it meets a latency on `device`, and repairs it to follow the original.

    Args:
        model: The ONNX file, in float32.
        device: The predictor, as for `search`. Default: the work folder's only profile.
        data: A few hundred real inputs: prepared arrays, or images with `scaling`. No labels are needed.
        max_latency: The limit, in milliseconds or as a share of the original's time, like `"50%"`.
        out: The ONNX file to write. Default: the model's name with `-shrunk`, in the current folder.
        scaling: How pixels become the model's input, as for `evaluate`. It says that `data` is images.
        keep_input: Keeps the size of an image input.
        keep_float: Leaves int8 out of the choices, although the device has an int8 profile.
        min_agreement: The agreement, from 0 to 1, below which a model counts as wrecked and is not written.
        budget: The time for the whole command, in seconds or like `"10m"`. Default: five minutes.
        max_params: A further limit, on the learned parameters, as a number or like `"2.4M"`.
        max_macs: One on the multiply-adds.
        safe: Compares the limit with the top of the 90% interval, or with the disturbed time if that is higher.
        shapes: The shapes of inputs, or the sizes of axes, by name. Default: those of prepared `data`.
        values: The values of the inputs that are settings, by name.
        seed: Seeds the search and the distillation.
        run: The name of the search. One that has a journal goes on from there. Default: the date and time.
        workers: How many candidates to repair at once. 0 means one on each core, or on each worker of `scheduler`.
        scheduler: The address of a running Dask scheduler, whose workers then repair the candidates.
        force: Where nothing can be measured, lets the doubtful parts of a prediction count as predicted.
        host: The machine, as SSH names it, that has the device.
        env: The Python, environment or OpenVINO installation that has the device's runtime.
        overwrite: Whether `out` may replace a file that is not an unedited earlier output.
        workdir: The work folder. Default: `$HWPROF_WORKDIR`, or `./hwprof-work`.
        progress: Is called with the fraction done and a line of status.

    Returns:
        The new model's figures beside the original's. If none is good enough, `problem` says why.

    Raises:
        InputError: If an option, the model, the data or the predictor cannot be used.
        HwprofError: If every candidate failed, or the scheduler or all of its workers were lost.
    """
    clock = Budget(seconds_allowed(budget, None))
    work = Workdir(workdir)
    path, data = as_path(model), as_path(data)
    limit, is_relative = _parse_limit(max_latency)
    limits = Limits(Gate(limit, safe), parse_count(max_params, "--max-params"), parse_count(max_macs, "--max-macs"))
    if not 0 <= min_agreement <= 1:
        raise InputError("--min-agreement must be from 0 to 1, like 0.9.")
    run = None if run is None else check_name(run, "--run")
    workers = count_workers(workers, scheduler)
    pixel_scaling = None if scaling is None else parse_scaling(scaling)
    outputs = Outputs("shrunken model", [*model_files(path), data], work, overwrite)
    out = outputs.check(f"{path.stem}-shrunk.onnx" if out is None else out)
    if out.suffix.lower() != ".onnx":
        raise InputError(f"--out {out} would be an ONNX file. Give it a name that ends in .onnx.")
    predictor, int8_predictor = float_and_int8_predictors(work.choose_predictor(device), work)
    int8_model = LatencyModel(read_predictor(int8_predictor)) if int8_predictor and not keep_float else None
    latency_model = LatencyModel(read_predictor(predictor))

    progress(0, "reading the model and the data")
    proto = open_original(path)
    samples = read_samples(data, proto, shapes or {}, values or {}, pixel_scaling)
    call_shapes = {name: array.shape for name, array in samples.first_call.items()}
    tail = from_onnx(proto, call_shapes, values, allow_tail=True).tail
    original = Original(proto, samples.first_call, values or {})
    settings = {
        "the model": _checksum(proto),
        "--data": f"{len(samples)} calls with checksum {samples.checksum}",
        # The plans in a journal are lists of numbers, which mean something only for the same groups and blocks.
        "the space": f"{len(original.blocks)} blocks and the widths {original.uncut.widths}",
        "--keep-input": keep_input,
        "int8": int8_model is not None,
    }
    stored = stored_settings(work, run)
    resumed = _resumed_findings(stored, settings, run)
    deployment = ShrinkDeployment(latency_model, int8_model, original, path)
    device_options = DeviceOptions(host=host, env=env)
    with closing(
        Preparation(original, samples, deployment, device_options, resumed=resumed, clock=clock, progress=progress)
    ) as preparation:
        is_measured = preparation.findings.baseline_ms is not None
        deployment.is_relative = is_relative and is_measured
        limit_ms = limit * deployment.baseline_ms if is_relative else limit
        if is_relative and isinstance(stored_ms := stored.get("--max-latency"), float):
            before, now = (f"{100 * ms / deployment.baseline_ms:g}%" for ms in (stored_ms, limit_ms))
            _require_same_settings({"--max-latency": before}, {"--max-latency": now}, run)
        # A measurement settles what the predictor is unsure of.
        limits = replace(limits, gate=Gate(limit_ms, safe, allow_unknown=force or is_measured))
        if not limits.gate.allow_unknown:
            _require_sure_prediction(deployment, original, path, has_tail=tail is not None)
        result = _about_original(original, deployment, limit_ms, is_measured, preparation.warnings)
        if deployment.load(original.uncut, limits) <= 1 and not limits.gate.problems(
            deployment.predict(original.uncut, original.graph(original.uncut))
        ):
            with outputs.writing(out) as draft:
                draft.write_bytes(proto.SerializeToString())
            return _unchanged(result, out, deployment.predicted_ms(original.uncut))
        frames = [None, *([] if keep_input else original.smaller_frames(samples.first_call))]
        forms = [Form(frame, int8) for frame in frames for int8 in ([False, True] if int8_model else [False])]
        if problem := preparation.why_out_of_reach(preparation.fastest_plans(forms), limits):
            return replace(result, problem=problem)
        task = preparation.task(forms, limits, settings, seed)
        # Measuring the first plans may have shown them to be slower than predicted.
        if problem := preparation.why_out_of_reach(task.space.starts(), limits):
            return replace(result, problem=problem)

    _require_passing_start(task, limits.gate)
    options = SearchOptions(
        task_kind=TaskKind(SPACE_NAME, _STRATEGY, lambda profile, stored: task, cure_too_large="allow a smaller input"),
        stages=SearchStages(strategy=_STRATEGY, energy=ERROR, seconds=clock.seconds, steps=None, seed=seed),
        limits=limits,
        updates=None,
        from_scratch=False,
        transfers=False,
        workers=workers,
        scheduler=scheduler,
        run=run,
        device=predictor,
        host=host,
        env=env,
    )
    found = run_search(options, work, clock, progress)
    result = with_search(result, found, task, min_agreement)
    if result.problem or found.best is None:
        return result
    with outputs.writing(out) as draft:
        shutil.copyfile(found.best.onnx, draft)
    return replace(result, onnx=str(out), warnings=[*result.warnings, *([] if is_relative else gate_warnings(result))])


def _parse_limit(max_latency: float | str) -> tuple[float, bool]:
    """Returns the number in --max-latency, and whether it is a share of the original's time."""
    text = str(max_latency).strip().lower()
    if text.endswith("%"):
        if (share := parse_percentage(text)) <= 0:
            raise InputError("--max-latency must be a positive share of the original's time, like 50%.")
        return share, True
    try:
        return float(text.removesuffix("ms")), False
    except ValueError as error:
        raise InputError(f"--max-latency {max_latency} is not a limit. Write it like 12.5, in ms, or 50%.") from error


def _checksum(proto: onnx.ModelProto) -> str:
    return f"the one with checksum {hashlib.sha256(proto.SerializeToString()).hexdigest()[:8]}"


def _resumed_findings(stored: dict[str, Any], settings: dict[str, Any], run: str | None) -> Findings | None:
    if not stored:
        return None
    _require_same_settings({name: stored.get(name) for name in settings}, settings, run)
    try:
        return decode(Findings, stored[FINDINGS])
    except DAMAGE as error:
        raise InputError(f"The journal of {run!r} is damaged. Choose another --run.") from error


def _require_same_settings(before: dict[str, Any], now: dict[str, Any], run: str | None) -> None:
    if changes := changed_settings(before, now):
        raise InputError(
            f"The search {run!r} was begun with other settings: {changes}. Give those again, or choose another --run."
        )


def _require_sure_prediction(deployment: ShrinkDeployment, original: Original, path: Path, has_tail: bool) -> None:
    """Refuses a model that cannot be measured here, and has parts that the predictor knows nothing of."""
    if has_tail:
        raise InputError(
            f"{path} ends in steps whose sizes depend on the data, which no prediction covers. Export it without that "
            "end, shrink it on the device, or pass --force to leave that end's time out."
        )
    if unknown := deployment.predict(original.uncut, original.graph(original.uncut)).unknown_operators:
        name = deployment.latency_model.parameters.profile.name
        like = shlex.join(["--device", name, "--like", str(path), *as_options({}, original.values)])
        raise InputError(
            f"--max-latency cannot be kept, since the table has no rows for {', '.join(unknown)}. "
            f"Run `hwprof collect {like}` and `hwprof fit`, or pass --force to go by guessed latencies."
        )


def _require_passing_start(task: ShrinkTask, gate: Gate) -> None:
    """Refuses a search whose plans all meet the limit only if their doubtful parts are as fast as predicted."""
    problems = [gate.problems(task.timing.predict(plan, task.space.to_graph(plan))) for plan in task.space.starts()]
    if all(problems):
        raise InputError(f"No cut model passes: {problems[0][0].replace('--allow-unknown', '--force')}.")


def _about_original(
    original: Original, deployment: ShrinkDeployment, limit_ms: float, is_measured: bool, warnings: list[str]
) -> ShrinkResult:
    fitted = deployment.latency_model.parameters
    graph = original.graph(original.uncut)
    return ShrinkResult(
        device=fitted.profile.name,
        source=fitted.source,
        limit_ms=limit_ms,
        baseline_ms=deployment.baseline_ms,
        baseline_measured=is_measured,
        shape=original.input_shapes(Form()),
        baseline_shape=original.input_shapes(Form()),
        baseline_macs=graph.macs,
        baseline_parameters=graph.learned_parameters,
        warnings=warnings,
    )


def _unchanged(result: ShrinkResult, out: Path, uncorrected_ms: float) -> ShrinkResult:
    return replace(
        result,
        onnx=str(out),
        latency_ms=result.baseline_ms,
        uncorrected_ms=uncorrected_ms,
        measured_ms=result.baseline_ms if result.baseline_measured else None,
        agreement=1.0,
        macs=result.baseline_macs,
        parameters=result.baseline_parameters,
        warnings=[*result.warnings, "The model meets the limits as it is, so it was written unchanged."],
    )
