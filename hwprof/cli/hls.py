"""`hwprof hls`: writes an HLS project for a Zynq board, and shows its estimate and its verification."""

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
    ValueOption,
    WorkdirOption,
)
from hwprof.cli.output import (
    EXIT_NO,
    print_error,
    print_json,
    print_table,
    print_warnings,
    progress_display,
    say,
)
from hwprof.errors import HwprofError
from hwprof.graph.sizes import parse_shapes, parse_values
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
    value: ValueOption = None,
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
            values=parse_values(value),
            overwrite=overwrite,
            workdir=workdir,
            progress=progress,
        )
    if as_json:
        print_json(result)
    else:
        _show(result)
    if not result.supported:
        raise Exit(EXIT_NO)
    if result.bit_exact is False:
        first = next(layer for layer in result.layers if not layer.bit_exact)
        print_error(f"The C differs from the NumPy model, from {first.nodes[0]!r} on. Do not use it; report this bug.")
        raise Exit(HwprofError.exit_status)
    if result.failures:
        raise Exit(EXIT_NO)


def _show(result: "HlsProject") -> None:
    if result.latency_ms is None:
        say(f"{result.model} cannot run on the {result.board}, and nothing was written.")
        for problem in result.problems:
            say(f"- {problem}")
        return
    verified = result.bit_exact is not None
    _show_layers(result.layers, verified)
    used = result.resources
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
        sample = "the first calibration input" if result.calibrated else "noise, which says nothing of real inputs"
        say(f"C simulation: {exact}, and {result.relative_error:.3%} from floating point on {sample}.")
    say(f"Project: {result.folder}. Its README.md has the next steps.")
    for failure in result.failures:
        say(f"FAIL: {failure}")
    print_warnings(result.warnings)


def _show_layers(layers: "list[LayerReport]", verified: bool) -> None:
    number_titles = ["estimated cycles", "fraction bits"]
    if verified:
        number_titles += ["bit-exact", "error"]
    rows = []
    for layer in layers:
        numbers = [f"{layer.cycles:,}", str(layer.fraction_bits)]
        if verified:
            numbers += ["yes" if layer.bit_exact else "NO", _error_text(layer)]
        rows.append((*numbers, layer.op, layer.nodes[-1]))
    alignments = ">" * len(number_titles) + "<<"
    print_table((*number_titles, "layer", "node"), rows, alignments)


def _error_text(layer: "LayerReport") -> str:
    if layer.relative_error is None:
        return f"{layer.agreement:.1%} equal"
    return f"{layer.relative_error:.3%}"
