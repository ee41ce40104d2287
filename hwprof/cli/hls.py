from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import hwprof
from hwprof.cli.options import (
    BoardOption,
    ClockOption,
    JsonOption,
    LanesOption,
    OverwriteOption,
    ShapeOption,
    TileOption,
    WorkdirOption,
)
from hwprof.cli.output import (
    NO,
    print_error,
    print_json,
    print_table,
    print_warnings,
    progress_display,
    say,
)
from hwprof.errors import HwprofError
from hwprof.graph.sizes import parse_shapes
from hwprof.units import milliseconds

if TYPE_CHECKING:
    from hwprof.hls.generate import HlsProject, LayerReport


def hls(
    model: Annotated[Path, Argument(metavar="MODEL", help="An ONNX file.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the project.")],
    board: BoardOption = None,
    clock: ClockOption = None,
    lanes: LanesOption = None,
    tile: TileOption = None,
    calibration: Annotated[
        Path | None,
        Option(
            metavar="PATH",
            help="Typical inputs: .npy, .npz, or a KITTI folder. Without them, the project is for timing.",
        ),
    ] = None,
    verify: Annotated[bool, Option("--verify", help="Compile the C, and compare every layer's result.")] = False,
    shape: ShapeOption = None,
    overwrite: OverwriteOption = False,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write an HLS project that runs a model on a Zynq board, in 16-bit fixed point.

    Example: hwprof hls model.onnx --out project --board zcu104 --calibration inputs.npy --verify
    """
    with progress_display("hls") as progress:
        result = hwprof.generate_hls(
            model,
            out,
            board=board,
            clock_mhz=clock,
            lanes=lanes,
            tile=tile,
            calibration=calibration,
            verify=verify,
            shapes=parse_shapes(shape),
            overwrite=overwrite,
            workdir=workdir,
            progress=progress,
        )
    (print_json if as_json else _show)(result)
    if not result.supported:
        raise Exit(NO)
    if result.bit_exact is False:
        first = next(layer for layer in result.layers if not layer.bit_exact)
        print_error(f"The C differs from the NumPy model, from {first.nodes[0]!r} on. Do not use it; report this bug.")
        raise Exit(HwprofError.exit_status)
    if result.failures:
        raise Exit(NO)


def _show(result: "HlsProject") -> None:
    if result.latency_ms is None:
        say(f"{result.model} cannot run on the {result.board}, and nothing was written.")
        for problem in result.problems:
            say(f"- {problem}")
        return
    verified, used = result.bit_exact is not None, result.resources
    header = ("estimated cycles", "fraction bits", *("bit-exact", "error") * verified, "layer", "node")
    rows = [
        (f"{layer.cycles:,}", str(layer.fraction_bits), *(_check(layer) if verified else ()), layer.op, layer.nodes[-1])
        for layer in result.layers
    ]
    print_table(header, rows, ">" * (len(header) - 2) + "<<")
    say(f"Engine for the {result.board}: {result.lanes} lanes, tile {result.tile}, {used.multipliers} multipliers.")
    say(
        f"It needs about {used.dsp} of {used.dsp_available} DSPs, {used.bram_18k} of {used.bram_18k_available} "
        f"BRAM_18K, and {(used.memory_bytes or 0) / 1e6:.4g} MB of contiguous memory."
    )
    say(
        f"Latency ({result.source}): {milliseconds(result.latency_ms)} ms at {result.clock_mhz:g} MHz, "
        f"{result.cycles:,} cycles, multipliers {result.busy:.0%} busy."
    )
    if verified:
        exact = "bit-exact" if result.bit_exact else "NOT bit-exact"
        on = "the first calibration input" if result.calibrated else "noise, which says nothing of real inputs"
        say(f"C simulation: {exact}, and {result.relative_error:.3%} from floating point on {on}.")
    say(f"Project: {result.folder}. Its README.md has the next steps.")
    for failure in result.failures:
        say(f"FAIL: {failure}")
    print_warnings(result.warnings)


def _check(layer: "LayerReport") -> tuple[str, str]:
    error = f"{layer.agreement:.1%} equal" if layer.relative_error is None else f"{layer.relative_error:.3%}"
    return "yes" if layer.bit_exact else "NO", error
