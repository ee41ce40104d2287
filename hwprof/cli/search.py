from typing import Annotated

from typer import Exit, Option

import hwprof
from hwprof.cli import options as shared
from hwprof.cli.options import parse_frame, split_names
from hwprof.cli.output import NO, milliseconds, print_json, print_table, print_warnings, progress_display, say
from hwprof.nas.objectives import LABELS
from hwprof.nas.results import SearchResult
from hwprof.nas.stereo.refinement.steps import DEFAULT


def search(
    space: Annotated[str, Option(help="The search space.")] = "stereo",
    device: shared.DeviceOption = None,
    data: shared.DataOption = None,
    budget: Annotated[
        str | None, Option(metavar="TIME", help="Like 90s or 2h. Default: 5m, or none with --steps.")
    ] = None,
    steps: Annotated[int | None, Option(help="Train this many candidates. With --seed, it repeats exactly.")] = None,
    max_latency: Annotated[
        float | None, Option(metavar="MS", help="Find the most accurate network within this.")
    ] = None,
    safe: shared.SafeOption = False,
    strategy: Annotated[
        str, Option(help="random, lahc, sa, sa+tl, lahc+sa or lahc+sa+tl. With +tl, children inherit weights.")
    ] = "lahc+sa+tl",
    energy: Annotated[
        str | None,
        Option(help="error, or latency or flops over accuracy. Default: error with --max-latency, else latency."),
    ] = None,
    freeze: Annotated[bool, Option("--freeze", help="Do not train the inherited layers before a mutation.")] = False,
    updates: Annotated[int | None, Option(help="Batches to train each candidate on. Default: by the budget.")] = None,
    refine: shared.RefineOption = None,
    frame: shared.FrameOption = None,
    disparities: shared.DisparitiesOption = None,
    patch: Annotated[int | None, Option(help="Fix the patch size; the paper's is 37. Default: 9 to 37.")] = None,
    frames: shared.FramesOption = None,
    held_out: shared.HeldOutOption = None,
    disparity_scale: shared.DisparityScaleOption = None,
    seed: Annotated[int, Option(help="Seeds the search and the trainings.")] = 0,
    run: Annotated[
        str | None, Option(metavar="NAME", help="Names the search, or resumes it. Default: the time.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Search although an imported predictor lacks the space.")] = False,
    host: shared.HostOption = None,
    env: shared.EnvOption = None,
    workdir: shared.WorkdirOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Search for stereo networks that are accurate, and fast on a device.

    Example: hwprof search --data kitti2015 --max-latency 3000 --budget 12m --run first
    """
    with progress_display("search") as progress:
        result = hwprof.search(
            space,
            device,
            data=data,
            budget=budget,
            steps=steps,
            max_latency_ms=max_latency,
            safe=safe,
            strategy=strategy,
            energy=energy,
            freeze=freeze,
            updates=updates,
            refine=DEFAULT if refine is None else refine,
            frame=parse_frame(frame),
            disparities=disparities,
            patch=patch,
            frames=split_names(frames),
            held_out=split_names(held_out),
            disparity_scale=disparity_scale,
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
    remarks = {
        "trainings came from the journal": result.resumed,
        "others were over the latency limit": result.over_limit,
        "failed the device's check": result.unsupported,
    }
    counts = [f"{count} {remark}" for remark, count in remarks.items() if count]
    say("; ".join([f"Candidates trained: {result.evaluations}", *counts]) + ".")
    if best := result.best:
        frames = f"{'' if result.finalists else 'parts of '}{', '.join(result.held_out)}"
        say(f"Scored on {frames}, with --refine {result.refine}.")
        frame = "x".join(map(str, result.frame))
        say(f"Latencies are predicted from {result.source} rows, for {result.device} at {frame}.")
        title = "Finalists, retrained on equal terms" if result.finalists else "Pareto front"
        say(f"{title} (*: lowest {LABELS[result.energy]}):")
        rows = [
            (
                "*" * (n == best),
                f"{1 - n.accuracy:.2%}",
                f"{n.details['d1_raw']:.1f}%",
                milliseconds(n.latency_ms),
                milliseconds(n.measured_ms) if n.measured_ms else "",
                n.onnx,
                n.architecture,
            )
            for n in result.finalists or result.front
        ]
        print_table(
            ("", "refined D1", "raw D1", "predicted ms", "measured ms", "file", "architecture"), rows, "<>>>><<"
        )
        if refining_ms := best.details["refinement_ms"]:
            say(f"Refinement is not in these latencies. It took {milliseconds(refining_ms)} ms on this machine's CPU.")
        say(f"The journal and the plots are in {result.folder}. `hwprof train` finishes a network.")
    print_warnings(result.warnings)
