"""`hwprof search`: searches for networks that are accurate, and fast on a device."""

from typing import Annotated

from typer import Exit, Option

import hwprof
from hwprof.cli import options as shared
from hwprof.cli.options import parse_frame, split_names
from hwprof.cli.output import EXIT_NO, print_json, progress_display
from hwprof.cli.search_output import show


def search(
    space: Annotated[
        str, Option(help="stereo, stereo-paper, rcnet, rcnet-small, or your own as FILE.py:NAME.")
    ] = "stereo",
    device: shared.DeviceOption = None,
    data: shared.DataOption = None,
    budget: Annotated[
        str | None, Option(metavar="TIME", help="Like 90s or 2h. Default: 5m, or none with --steps.")
    ] = None,
    steps: Annotated[int | None, Option(help="Train this many candidates. With --seed, it repeats exactly.")] = None,
    max_latency: Annotated[
        float | None, Option(metavar="MS", help="Find the most accurate network within this.")
    ] = None,
    max_params: shared.MaxParamsOption = None,
    max_macs: shared.MaxMacsOption = None,
    safe: shared.SafeOption = False,
    strategy: Annotated[
        str | None,
        Option(
            help="halving (the default for stereo), lahc+sa+tl (for stereo-paper), rcas (for rcnet), guided (for your "
            "own), sweep, greedy, random, lahc, sa, sa+tl or lahc+sa."
        ),
    ] = None,
    energy: Annotated[
        str | None,
        Option(help="error, or latency or flops over accuracy. Default: error; latency for lahc and sa with no limit."),
    ] = None,
    from_scratch: Annotated[bool, Option("--from-scratch", help="Let no candidate inherit weights.")] = False,
    freeze: Annotated[bool, Option("--freeze", help="Do not train the inherited layers before a mutation.")] = False,
    updates: Annotated[int | None, Option(help="Batches to train each candidate on. Default: by the budget.")] = None,
    refine: shared.RefineOption = None,
    frame: shared.FrameOption = None,
    form: Annotated[str | None, Option(help="RCNet's strides: cifar or imagenet. Default: by the image size.")] = None,
    disparities: shared.DisparitiesOption = None,
    patch: Annotated[int | None, Option(help="Search the paper's space with this patch; its own is 37.")] = None,
    frames: shared.FramesOption = None,
    held_out: shared.HeldOutOption = None,
    disparity_scale: shared.DisparityScaleOption = None,
    seed: Annotated[int, Option(help="Seeds the search and the trainings.")] = 0,
    run: shared.RunOption = None,
    workers: shared.WorkersOption = None,
    scheduler: shared.SchedulerOption = None,
    force: Annotated[bool, Option("--force", help="Search although an imported predictor lacks the space.")] = False,
    host: shared.HostOption = None,
    env: shared.EnvOption = None,
    workdir: shared.WorkdirOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Search for networks that are accurate, and fast on a device.

    Example: hwprof search --data kitti2015 --max-latency 80 --budget 6m --run first
    """
    with progress_display("search") as progress:
        result = hwprof.search(
            space,
            device,
            data=data,
            budget=budget,
            steps=steps,
            max_latency_ms=max_latency,
            max_params=max_params,
            max_macs=max_macs,
            safe=safe,
            strategy=strategy,
            energy=energy,
            freeze=freeze,
            from_scratch=from_scratch,
            updates=updates,
            refine=refine,
            form=form,
            frame=parse_frame(frame),
            disparities=disparities,
            patch=patch,
            frames=split_names(frames),
            held_out=split_names(held_out),
            disparity_scale=disparity_scale,
            seed=seed,
            run=run,
            workers=workers,
            scheduler=scheduler,
            force=force,
            host=host,
            env=env,
            workdir=workdir,
            progress=progress,
        )
    if as_json:
        print_json(result)
    else:
        show(result)
    if result.best is None:
        raise Exit(EXIT_NO)
