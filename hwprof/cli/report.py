"""`hwprof report`: writes the HTML report."""

from typing import Annotated

from typer import Argument, Exit, Option

import hwprof
from hwprof.cli.options import JsonOption, OverwriteOption, ShapeOption, ValueOption, WorkdirOption
from hwprof.cli.output import error_entry, print_json, print_warnings, progress_display, say
from hwprof.errors import InputError
from hwprof.graph.sizes import parse_shapes, parse_values


def report(
    out: Annotated[str, Option(metavar="FILE.html", help="The page to write.")],
    models: Annotated[list[str] | None, Argument(metavar="[MODEL]...", help="ONNX files to compare.")] = None,
    device: Annotated[
        list[str] | None,
        Option(help="A profile, a starter or a predictor file. Repeat it for others. Default: every profile."),
    ] = None,
    shape: ShapeOption = None,
    value: ValueOption = None,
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
            overwrite=overwrite,
            workdir=workdir,
            progress=progress,
        )
    for model, error in result.errors.items():
        error_entry(model, InputError(error))
    if as_json:
        print_json(result)
    else:
        counts = f"Devices: {len(result.profiles)}; models: {len(result.models)}; searches: {len(result.searches)}"
        say(f"Wrote {result.out}. {counts}.")
        print_warnings(result.warnings)
    if result.errors:
        raise Exit(InputError.exit_status)
