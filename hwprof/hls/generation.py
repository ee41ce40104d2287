"""`hls`: from an ONNX file to a project, with its estimate and, if asked, its verification."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import onnx

from hwprof.budget import Progress, no_progress
from hwprof.errors import InputError
from hwprof.graph.onnx_io.model_file import data_files, open_model
from hwprof.graph.onnx_io.named import named_architecture, open_named
from hwprof.graph.ops import Shape
from hwprof.hls.building import build
from hwprof.hls.cycles import Schedule, cycles_by_layer
from hwprof.hls.design import Design, choose_design
from hwprof.hls.layers import UnfitError
from hwprof.hls.plan import Plan
from hwprof.hls.project import MANIFEST, project_files, write_files
from hwprof.hls.recalibration import calibrated_schedule
from hwprof.hls.samples import MOST_SAMPLES, noise, read_samples
from hwprof.hls.source_model import Feed, SourceModel
from hwprof.hls.verification import LayerCheck, find_compiler, output_error, verify_layers
from hwprof.nas.stereo.model import at_frame
from hwprof.workdir import PathLike, Workdir

_MOST_FILE_BYTES = 1 << 31
_WORRYING_ERROR = 0.01
_UNTRAINED = "A named network has random weights. To deploy it, give the file that `hwprof train` writes."


@dataclass(frozen=True)
class Resources:
    """Estimated from the design. `memory_bytes` must be contiguous."""

    multipliers: int
    dsp: int
    dsp_available: int
    bram_18k: int
    bram_18k_available: int
    memory_bytes: int | None = None


@dataclass(frozen=True)
class LayerReport:
    nodes: list[str]
    op: str
    cycles: int
    fraction_bits: int
    bit_exact: bool | None = None
    relative_error: float | None = None
    agreement: float | None = None


@dataclass(frozen=True)
class HlsProject:
    """With `problems`, nothing was written. `busy` is the share of cycles in which a multiplier does a useful MAC.

    `bit_exact` and `relative_error` are None unless the project was verified.
    """

    model: str
    board: str
    clock_mhz: float
    lanes: int
    tile: int
    resources: Resources
    supported: bool = True
    problems: list[str] = field(default_factory=list)
    folder: str | None = None
    cycles: int | None = None
    latency_ms: float | None = None
    source: str = "estimate"
    busy: float | None = None
    bit_exact: bool | None = None
    relative_error: float | None = None
    layers: list[LayerReport] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def generate_hls(
    model: PathLike,
    out: PathLike,
    *,
    board: str | None = None,
    clock_mhz: float | None = None,
    lanes: int | None = None,
    tile: int | None = None,
    calibration: PathLike | None = None,
    verify: bool = False,
    shapes: Mapping[str, Shape] | None = None,
    workdir: PathLike | None = None,
    progress: Progress = no_progress,
) -> HlsProject:
    """Writes an HLS project for an ONNX file into the folder `out`.

    Reports and board times in the work folder recalibrate the estimate.
    """
    design, folder = choose_design(board, lanes, tile, clock_mhz), Path(out)
    _require_free(folder)
    if verify:
        find_compiler()
    source = _read(Path(model), shapes or {})
    result = HlsProject(str(model), design.board.name, design.clock_mhz, design.lanes, design.tile, _resources(design))
    try:
        plan = source.plan(design)
    except UnfitError as error:
        return replace(result, supported=False, problems=error.problems)
    schedule = calibrated_schedule(Workdir(workdir), design)
    samples = noise(source.graph) if calibration is None else read_samples(Path(calibration), source.graph.inputs)
    built = build(source, plan, samples, samples[0], progress)
    write_files(project_files(built), folder)
    bits = [built.fixed.fraction_bits[layer.result.map] for layer in plan.network.layers]
    warnings = source.notes + _caveats(calibration is None, samples, schedule)
    warnings += [_UNTRAINED] * bool(named_architecture(Path(model)))
    result = _estimated(replace(result, folder=str(folder), warnings=warnings), plan, schedule, bits)
    return _verified(result, plan, verify_layers(built, folder, progress)) if verify else result


def _require_free(folder: Path) -> None:
    is_ours = all((folder / name).is_file() for name in (MANIFEST, "hls.tcl", "data/program.bin"))
    if folder.exists() and not is_ours and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists, and is no project of hwprof. Give --out a new or empty folder.")


def _read(path: Path, shapes: Mapping[str, Shape]) -> SourceModel:
    if named_architecture(path):
        return SourceModel(open_named(path), shapes)
    model = open_model(path)
    if sum((path.parent / name).stat().st_size for name in data_files(model, path)) >= _MOST_FILE_BYTES:
        raise InputError(f"{path} has over 2 GB of weights, which is the limit, and more than any board can hold.")
    onnx.load_external_data_for_model(model, str(path.parent))
    sizes = [shape for name, shape in shapes.items() if name in ("left", "right") and len(shape) == 4]
    return SourceModel(at_frame(model, path, (sizes[0][2], sizes[0][3])) if sizes else model, shapes)


def _resources(design: Design) -> Resources:
    return Resources(design.multipliers, design.dsp, design.board.dsp, design.bram_18k, design.board.bram_18k)


def _caveats(on_noise: bool, samples: Sequence[Feed], schedule: Schedule) -> list[str]:
    blank = not all(any(sample[name].any() for sample in samples) for name in samples[0])
    caveats = {
        "The scales were calibrated on noise, so real inputs may saturate. Give --calibration some.": on_noise,
        f"Only the first {MOST_SAMPLES} calibration inputs were used.": len(samples) == MOST_SAMPLES,
        "An input is zero in every calibration sample, so its scale is a guess. Give typical samples.": blank,
        f"The cycle model was recalibrated on {schedule.basis}.": bool(schedule.basis),
    }
    return [caveat for caveat, applies in caveats.items() if applies]


def _estimated(result: HlsProject, plan: Plan, schedule: Schedule, bits: Sequence[int]) -> HlsProject:
    design, layers = plan.design, plan.network.layers
    cycles = [round(count) for count in cycles_by_layer(plan, schedule)]
    return replace(
        result,
        resources=replace(result.resources, memory_bytes=plan.memory_bytes),
        cycles=sum(cycles),
        latency_ms=design.milliseconds(sum(cycles)),
        busy=sum(layer.head.layer.macs for layer in layers) / (design.multipliers * sum(cycles)),
        layers=[
            LayerReport(layer.file_names, "+".join(node.op.label for node in layer.nodes), count, fraction)
            for layer, count, fraction in zip(layers, cycles, bits, strict=True)
        ],
    )


def _verified(result: HlsProject, plan: Plan, checks: Sequence[LayerCheck]) -> HlsProject:
    layers = [replace(layer, **asdict(check)) for layer, check in zip(result.layers, checks, strict=True)]
    error, warnings = output_error(plan, checks), list(result.warnings)
    if error > _WORRYING_ERROR:
        first = next(layer for layer in layers if (layer.relative_error or 0) > _WORRYING_ERROR)
        warnings.append(
            f"Fixed point moves the outputs by {error:.1%}, from {first.nodes[0]!r} on. Look there for a few channels "
            "whose weights or values dwarf the rest, and rescale them."
        )
    exact = all(check.bit_exact for check in checks)
    return replace(result, bit_exact=exact, relative_error=error, layers=layers, warnings=warnings)
