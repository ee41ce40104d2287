"""`hls`: from an ONNX file to a project, with its estimate and, if asked, its verification."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from hwprof.budget import Progress, no_progress
from hwprof.data.outputs import Outputs
from hwprof.data.workdir import PathLike, Workdir
from hwprof.errors import InputError
from hwprof.graph.loader import data_files, model_files, open_model, open_with_weights
from hwprof.graph.ops import Shape
from hwprof.hls.codegen.build import build
from hwprof.hls.codegen.project import FILE_NAMES, project_files
from hwprof.hls.design import Design, choose_design
from hwprof.hls.lowering.layers import UnfitError
from hwprof.hls.lowering.plan import Plan
from hwprof.hls.quantise.calibration_inputs import MOST_SAMPLES, noise, read_samples
from hwprof.hls.source_model import Feed, SourceModel
from hwprof.hls.timing.cycles import Schedule, cycles_by_layer
from hwprof.hls.timing.recalibration import calibrated_schedule
from hwprof.hls.verify.testbench import LayerCheck, find_compiler, output_error, verify_layers
from hwprof.zoo.named import named_architecture, open_named
from hwprof.zoo.stereo.resizing import at_shapes

_MOST_FILE_BYTES = 1 << 31
_WORRYING_ERROR = 0.01
_FAILING_ERROR = 0.05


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

    `bit_exact` and `relative_error` are None unless the project was verified. Without `calibrated`, its scales come
    from noise or from blank inputs: it serves for timing, and its host program refuses real inputs.
    `failures` says why a project that was written must not be deployed, or could not be verified.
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
    calibrated: bool = False
    failures: list[str] = field(default_factory=list)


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
    overwrite: bool = False,
    workdir: PathLike | None = None,
    progress: Progress = no_progress,
) -> HlsProject:
    """Writes an HLS project for an ONNX file into the folder `out`.

    Reports and board times in the work folder recalibrate the estimate.
    """
    design, folder = choose_design(board, lanes, tile, clock_mhz), Path(out)
    outputs = Outputs("file of an HLS project", [*model_files(Path(model)), calibration], Workdir(workdir), overwrite)
    _require_free(folder, outputs)
    if verify:
        find_compiler()
    source = _read(Path(model), shapes or {})
    result = HlsProject(str(model), design.board.name, design.clock_mhz, design.lanes, design.tile, _resources(design))
    try:
        plan = source.plan(design)
    except UnfitError as unfit:
        return replace(result, supported=False, problems=unfit.problems)
    schedule = calibrated_schedule(Workdir(workdir), design)
    samples = noise(source.graph) if calibration is None else read_samples(Path(calibration), source.graph.inputs)
    built = build(source, plan, samples, samples[0], progress)
    calibrated = calibration is not None and all(any(sample[name].any() for sample in samples) for name in samples[0])
    for name, content in project_files(built, calibrated=calibrated).items():
        with outputs.writing(folder / name) as draft:
            draft.write_bytes(content)
    bits = [built.fixed.fraction_bits[layer.result.map] for layer in plan.network.layers]
    untrained = bool(named_architecture(Path(model)))
    warnings = source.notes + _caveats(calibrated, untrained, samples, schedule)
    result = _estimated(replace(result, folder=str(folder), warnings=warnings), plan, schedule, bits)
    result, error = replace(result, calibrated=calibrated), output_error(built)
    if verify:
        result = _verified(result, error, verify_layers(built, folder, progress))
    failures = []
    if error > _FAILING_ERROR and (calibrated or verify):
        failures.append(_too_coarse(error, result))
    elif error > _WORRYING_ERROR and (calibrated or verify):
        result.warnings.append(_too_coarse(error, result))
    if verify and not (calibrated or untrained):
        failures.append(
            "Its error on real inputs is unknown, and they may saturate. Give --calibration typical inputs."
        )
    return replace(result, failures=failures)


def _require_free(folder: Path, outputs: Outputs) -> None:
    """The folder is new, or holds an earlier project or part of one. Files that AMD's tools added there stay."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a new or empty folder.")
    paths = [folder / name for name in FILE_NAMES]
    has_files = any(path.is_file() and not path.name.startswith(".") for path in folder.rglob("*"))
    if has_files and not (outputs.overwrite or any(map(outputs.is_earlier_output, paths))):
        raise InputError(
            f"{folder} holds files, and none is of a project that hwprof wrote on this machine. "
            "Give --out a new or empty folder, or pass --overwrite."
        )
    for path in paths:
        outputs.check(path)


def _read(path: Path, shapes: Mapping[str, Shape]) -> SourceModel:
    if named_architecture(path):
        return SourceModel(open_named(path, shapes), shapes)
    if sum((path.parent / name).stat().st_size for name in data_files(open_model(path), path)) >= _MOST_FILE_BYTES:
        raise InputError(f"{path} has over 2 GB of weights, which is the limit, and more than any board can hold.")
    return SourceModel(at_shapes(open_with_weights(path), path, shapes), shapes)


def _resources(design: Design) -> Resources:
    return Resources(design.multipliers, design.dsp, design.board.dsp, design.bram_18k, design.board.bram_18k)


def _caveats(calibrated: bool, untrained: bool, samples: Sequence[Feed], schedule: Schedule) -> list[str]:
    for_timing = (
        "The scales come from noise, or from an input that is always zero. So this project serves only for timing, "
        "and its host program refuses real inputs. To deploy it, give --calibration typical inputs."
    )
    caveats = {
        for_timing: not calibrated,
        f"Only the first {MOST_SAMPLES} calibration inputs were used.": len(samples) == MOST_SAMPLES,
        f"The cycle model was recalibrated on {schedule.basis}.": bool(schedule.basis),
        "A named network has random weights. To deploy it, give the file that `hwprof train` writes.": untrained,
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


def _verified(result: HlsProject, error: float, checks: Sequence[LayerCheck]) -> HlsProject:
    layers = [replace(layer, **asdict(check)) for layer, check in zip(result.layers, checks, strict=True)]
    return replace(result, bit_exact=all(check.bit_exact for check in checks), relative_error=error, layers=layers)


def _too_coarse(error: float, result: HlsProject) -> str:
    first = next((layer for layer in result.layers if (layer.relative_error or 0) > _WORRYING_ERROR), None)
    place = f", from {first.nodes[0]!r} on. Look there" if first else ". Find the layer with --verify, and look there"
    return (
        f"Fixed point moves the outputs by {error:.1%}{place} for a few channels whose weights or values dwarf the "
        "rest, and rescale them."
    )
