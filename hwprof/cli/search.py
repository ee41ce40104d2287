from typing import Annotated, cast

from typer import Exit, Option

import hwprof
from hwprof.budget import DEFAULT_BUDGET
from hwprof.cli.options import (
    BudgetOption,
    DataOption,
    DeviceOption,
    EnvOption,
    HostOption,
    JsonOption,
    SafeOption,
    WorkdirOption,
    split_names,
)
from hwprof.cli.output import NO, milliseconds, print_json, print_table, print_warnings, progress_display, say
from hwprof.graph.sizes import parse_sizes
from hwprof.nas.results import SearchResult


def search(
    space: Annotated[str, Option(help="The search space.")] = "stereo",
    device: DeviceOption = None,
    data: DataOption = None,
    budget: BudgetOption = DEFAULT_BUDGET,
    max_latency: Annotated[float | None, Option(metavar="MS", help="Refuse networks predicted to be slower.")] = None,
    safe: SafeOption = False,
    strategy: Annotated[str, Option(help="lahc+sa, lahc or sa.")] = "lahc+sa",
    frame: Annotated[str | None, Option(metavar="HxW", help="The deployed frame size. Default: the data's.")] = None,
    disparities: Annotated[int | None, Option(help="The disparity range. Default: 128, or 64 without --data.")] = None,
    patch: Annotated[
        int | None, Option(help="Fix the patch size; the paper's is 37. Default: any from 9 to 37.")
    ] = None,
    held_out: Annotated[
        list[str] | None, Option(metavar="FRAMES", help="Frames to score on, like 150,152. Default: the last ones.")
    ] = None,
    seed: Annotated[int, Option(help="Seeds the search and the trainings.")] = 0,
    run: Annotated[str | None, Option(metavar="NAME", help="Names the results' folder. Default: the time.")] = None,
    force: Annotated[bool, Option("--force", help="Search although an imported predictor lacks the space.")] = False,
    host: HostOption = None,
    env: EnvOption = None,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Search for stereo networks that are accurate, and fast on a device.

    Example: hwprof search --space stereo --data kitti2015 --budget 10m
    """
    size = None if frame is None else cast(tuple[int, int], parse_sizes(frame, "--frame 375x1242"))
    with progress_display("search") as progress:
        result = hwprof.search(
            space,
            device,
            data=data,
            budget=budget,
            max_latency_ms=max_latency,
            safe=safe,
            strategy=strategy,
            frame=size,
            disparities=disparities,
            patch=patch,
            held_out=split_names(held_out),
            seed=seed,
            run=run,
            force=force,
            host=host,
            env=env,
            workdir=workdir,
            progress=progress,
        )
    (print_json if as_json else show)(result)
    if result.best is None:
        raise Exit(NO)


def show(result: SearchResult) -> None:
    refused = f"; {result.over_limit} were over the latency limit" if result.over_limit else ""
    refused += f"; {result.unsupported} failed the device's check" if result.unsupported else ""
    say(f"Trained {result.evaluations} candidates{refused}.")
    if result.best:
        say(f"Scored on {', '.join(result.held_out)}. Latencies are predicted from {result.source} rows.")
        say(f"Pareto front on {result.device} at {result.frame[0]}x{result.frame[1]} (*: lowest latency / accuracy):")
        rows = [
            ("*" * (n == result.best), f"{1 - n.accuracy:.1%}", milliseconds(n.latency_ms), n.onnx, n.architecture)
            for n in result.front
        ]
        print_table(("", "raw D1", "predicted ms", "file", "architecture"), rows, "<>><<")
        say(f"Plot: {result.plot}")
        say(f"Disparity picture: {result.picture}")
    print_warnings(result.warnings)
