from typing import TYPE_CHECKING, Annotated

from typer import Option

import hwprof
from hwprof.budget import DEFAULT_BUDGET
from hwprof.cli.options import (
    BudgetOption,
    DeviceOption,
    JsonOption,
    PrecisionOption,
    ShapeOption,
    ThreadsOption,
    WorkdirOption,
    parse_shapes,
)
from hwprof.cli.output import print_json, progress_display, say

if TYPE_CHECKING:
    from hwprof.profiler.collection import Collected


def collect(
    device: DeviceOption = None,
    budget: BudgetOption = DEFAULT_BUDGET,
    space: Annotated[str | None, Option(help="Sample only one family of networks: cnn, stereo or transformer.")] = None,
    like: Annotated[
        list[str] | None,
        Option(metavar="MODEL", help="Time this ONNX file and variations of it. Repeat it for others."),
    ] = None,
    shape: ShapeOption = None,
    name: Annotated[str | None, Option(help="The profile's name. Default: the device and its settings.")] = None,
    threads: ThreadsOption = None,
    precision: PrecisionOption = None,
    seed: Annotated[int | None, Option(help="Seeds the sample. Default: a new sample for each run.")] = None,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Time kernels and networks on a device, adding to the latency table.

    Example: hwprof collect --device cpu --budget 5m
    """
    with progress_display("collect") as progress:
        result = hwprof.collect(
            device,
            budget=budget,
            space=space,
            like=like or (),
            shapes=parse_shapes(shape),
            name=name,
            threads=threads,
            precision=precision,
            seed=seed,
            workdir=workdir,
            progress=progress,
        )
    if as_json:
        print_json(result)
    else:
        show(result)
        say("Next: hwprof fit")


def show(result: "Collected") -> None:
    say(
        f"Added {result.rows} {result.source} rows to profile '{result.profile}', from {result.networks} networks "
        f"and {result.lone_kernels} lone kernels; {result.failed} failed."
    )
