"""`hwprof report`: writes the HTML report."""

from typing import Annotated

from typer import Argument, Exit, Option

import hwprof
from hwprof.cli.options import (
    BaselineDeviceOption,
    BaselineOption,
    JsonOption,
    OverwriteOption,
    PairedOption,
    SweptShapeOption,
    ValueOption,
    WorkdirOption,
)
from hwprof.cli.output import print_errors, print_json, print_warnings, progress_display, say
from hwprof.errors import InputError
from hwprof.graph.sizes import parse_shapes, parse_values


def report(
    out: Annotated[str, Option(metavar="FILE.html", help="The page to write.")],
    models: Annotated[list[str] | None, Argument(metavar="[MODEL]...", help="ONNX files to compare.")] = None,
    device: Annotated[
        list[str] | None,
        Option(help="A profile, a starter or a predictor file. Repeat it for others. Default: every profile."),
    ] = None,
    shape: SweptShapeOption = None,
    paired: PairedOption = False,
    value: ValueOption = None,
    max_latency: Annotated[float | None, Option(metavar="MS", help="Mark the models that meet this limit.")] = None,
    baseline: BaselineOption = None,
    baseline_device: BaselineDeviceOption = None,
    overwrite: OverwriteOption = False,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write one page, readable offline, on the work folder's devices and searches, and on some models.

    Example: hwprof report small.onnx large.onnx --out report.html
    """
    with progress_display("report") as progress:
        result = hwprof.write_report(
            out,
            models or (),
            devices=device or (),
            shapes=parse_shapes(shape),
            values=parse_values(value),
            paired=paired,
            max_latency_ms=max_latency,
            baseline=baseline,
            baseline_device=baseline_device,
            overwrite=overwrite,
            workdir=workdir,
            progress=progress,
        )
    print_errors(InputError(error).about(model, device="") for model, error in result.errors.items())
    if as_json:
        print_json(result)
    else:
        counts = f"Devices: {len(result.profiles)}; models: {len(result.models)}; searches: {len(result.searches)}"
        say(f"Wrote {result.out}. {counts}.")
        print_warnings(result.warnings)
    if result.errors:
        raise Exit(InputError.exit_status)
