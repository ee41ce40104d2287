"""The `suggest` command."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import hwprof
from hwprof.cli.options import DeviceOption, JsonOption, OverwriteOption, ShapeOption, ValueOption, WorkdirOption
from hwprof.cli.output import print_json, say
from hwprof.graph.sizes import parse_shapes, parse_values


def suggest(
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the list, and for any networks written.")],
    models: Annotated[
        list[Path] | None, Argument(metavar="[MODEL]...", help="ONNX files to choose among. Default: random CNNs.")
    ] = None,
    device: DeviceOption = None,
    count: Annotated[int, Option(help="How many networks to choose.")] = 10,
    shape: ShapeOption = None,
    value: ValueOption = None,
    overwrite: OverwriteOption = False,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Choose the networks most worth measuring on a new device, for `fit --from`.

    Example: hwprof suggest models/*.onnx --device old.json --out to-measure
    """
    result = hwprof.suggest(
        device,
        out,
        models=models or (),
        count=count,
        shapes=parse_shapes(shape),
        values=parse_values(value),
        overwrite=overwrite,
        workdir=workdir,
    )
    if as_json:
        print_json(result)
        return
    say("Measure these on the new device:")
    for model in result.models:
        say(f"  {model}")
    say(f"Write their latencies into {result.table}, then run:")
    say(f"  hwprof import {shlex.quote(result.table)} --device NEW")
    say(f"  hwprof fit --device NEW --from {shlex.quote(device) if device else 'OLD'}")
