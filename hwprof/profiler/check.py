"""`check`: whether a device's runtime takes a user's file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx

from hwprof.data.outputs import Outputs
from hwprof.data.workdir import PathLike, Workdir
from hwprof.errors import InputError, ShapeError, WorkerLostError
from hwprof.graph.loader import model_files
from hwprof.graph.onnx_io.quantisers import has_quantisers
from hwprof.graph.onnx_io.reader import from_onnx
from hwprof.graph.ops import Shape
from hwprof.hls.design import Design
from hwprof.hls.lowering.layers import UnfitError
from hwprof.hls.source_model import SourceModel
from hwprof.profiler.devices.ncs2.check import judge
from hwprof.profiler.devices.ncs2.kind import Stick
from hwprof.profiler.devices.process import RefusalError
from hwprof.profiler.devices.registry import DeviceOptions, open_device
from hwprof.profiler.devices.zynq.kind import KIND, PRECISION, RUNTIME
from hwprof.profiler.devices.zynq.target import ZynqOptions, find_target
from hwprof.profiler.user_model import UserModel


@dataclass(frozen=True)
class Checked:
    """`memory_bytes` is what the model needs on ncs2 or zynq. On ncs2, `relative_error` estimates FP16's effect."""

    model: str
    device: str
    runtime: str
    supported: bool = True
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    memory_bytes: int | None = None
    relative_error: float | None = None
    blob: str | None = None


def check(
    model: PathLike,
    device: str | None = None,
    *,
    shapes: Mapping[str, Shape] | None = None,
    blob: PathLike | None = None,
    precision: str | None = None,
    host: str | None = None,
    env: str | None = None,
    board: str | None = None,
    clock_mhz: float | None = None,
    lanes: int | None = None,
    tile: int | None = None,
    overwrite: bool = False,
    workdir: PathLike | None = None,
) -> Checked:
    """Hands an ONNX file to the device's compiler. The NCS2's needs no stick, and can save its result as `blob`."""
    file = UserModel(path := Path(model), shapes or {})  # Damage is bad input, and says nothing of the device.
    source, inputs, notes = file.model, file.inputs, file.notes
    outputs = Outputs("blob", model_files(path), Workdir(workdir), overwrite)
    if blob and outputs.check(blob).suffix.lower() == ".onnx":
        raise InputError(f"--blob {blob} would take the place of a model. Give a name like model.blob.")
    if zynq := find_target(device, Workdir(workdir), ZynqOptions(board, clock_mhz, lanes, tile)):
        if blob or precision not in (None, PRECISION):
            raise InputError(f"The engine computes in {PRECISION} and has no blobs. Leave --precision and --blob out.")
        result = Checked(str(model), zynq.stored.name if zynq.stored else KIND, RUNTIME, warnings=notes)
        return _on_engine(result, SourceModel(source, shapes), zynq.design)
    options = DeviceOptions(precision=precision, host=host, env=env, offline=True)
    with open_device(device, Workdir(workdir), options) as opened, _without_verdict_if_lost(path):
        result = Checked(str(model), opened.profile.name, opened.profile.runtime, warnings=notes + opened.warnings)
        if isinstance(opened.kind, Stick):
            verdict = judge(opened, path, source, inputs, keep_blob=blob is not None)
            if blob and verdict.blob and not verdict.problems:
                with outputs.writing(blob) as draft:
                    draft.write_bytes(verdict.blob)
                result = replace(result, blob=str(blob))
            result = replace(result, memory_bytes=verdict.memory_bytes, relative_error=verdict.relative_error)
            problems = verdict.problems
            result.warnings.extend(verdict.warnings)
        elif blob:
            raise InputError("Only ncs2 makes blobs. Leave --blob out.")
        elif opened.profile.precision == "int8" and not has_quantisers(source):
            problems = ["It is not quantised, so it would not run in int8. Quantise it, or use a float profile."]
        else:
            file.require_room(opened.memory_bytes)
            try:
                opened.load(path, inputs, counters=False)
                problems = []
            except RefusalError as error:
                problems = [str(error)]
    if problems and shapes:
        _require_fitting_shapes(source, shapes)
    return replace(result, supported=not problems, problems=problems)


def _on_engine(result: Checked, source: SourceModel, design: Design) -> Checked:
    result = replace(result, runtime=f"{result.runtime}: {design.engine}")
    try:
        return replace(result, memory_bytes=source.plan(design).memory_bytes)
    except UnfitError as error:
        return replace(result, supported=False, problems=error.problems)


def _require_fitting_shapes(model: onnx.ModelProto, shapes: Mapping[str, Shape]) -> None:
    """A wrong --shape is bad input. Whatever else our own reader dislikes says nothing of the device."""
    try:
        from_onnx(model, shapes)
    except InputError as error:
        if isinstance(error.__cause__, ShapeError):
            raise


@contextmanager
def _without_verdict_if_lost(path: Path) -> Iterator[None]:
    try:
        yield
    except WorkerLostError as error:
        cure = "Try again; if it happens again, the model crashes this runtime."
        raise WorkerLostError(f"Checking {path} was cut short: {str(error).rstrip('.: ')}. {cure}") from error
