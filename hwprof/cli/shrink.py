"""`hwprof shrink`: cuts a trained model until it meets a latency."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import hwprof
from hwprof.cli import options as shared
from hwprof.cli.output import EXIT_NO, print_json, print_table, print_warnings, progress_display, say
from hwprof.graph.sizes import format_sizes, parse_shapes, parse_values
from hwprof.nas.tasks.classification.scaling import SCALING_CHOICES
from hwprof.nas.tasks.shrink.result import ShrinkResult
from hwprof.units import milliseconds


def shrink(
    model: Annotated[Path, Argument(metavar="MODEL", help="A trained model, as ONNX in float32.")],
    data: Annotated[
        Path, Option(metavar="PATH", help="A few hundred real inputs: .npz, .npy, a folder of those, or images.")
    ],
    max_latency: Annotated[
        str, Option(metavar="MS|50%", help="The limit, in ms or as a share of the original's time.")
    ],
    out: Annotated[Path | None, Option(metavar="FILE.onnx", help="Default: MODEL-shrunk.onnx, here.")] = None,
    device: shared.DeviceOption = None,
    scaling: Annotated[str | None, Option(help=f"For images, how the model takes pixels: {SCALING_CHOICES}.")] = None,
    keep_input: Annotated[bool, Option("--keep-input", help="Keep the size of an image input.")] = False,
    keep_float: Annotated[bool, Option("--keep-float", help="Do not quantise, even with an int8 profile.")] = False,
    min_agreement: Annotated[float, Option(help="Below this agreement, from 0 to 1, write nothing and say no.")] = 0.8,
    budget: shared.BudgetOption = "5m",
    max_params: shared.MaxParamsOption = None,
    max_macs: shared.MaxMacsOption = None,
    safe: shared.SafeOption = False,
    shape: shared.ShapeOption = None,
    value: shared.ValueOption = None,
    seed: Annotated[int, Option(help="Seeds the search and the distillation.")] = 0,
    run: shared.RunOption = None,
    workers: shared.WorkersOption = None,
    scheduler: shared.SchedulerOption = None,
    force: Annotated[bool, Option("--force", help="Go by a doubtful prediction, if the device is not here.")] = False,
    host: shared.HostOption = None,
    env: shared.EnvOption = None,
    overwrite: shared.OverwriteOption = False,
    workdir: shared.WorkdirOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Cut a trained model until it meets a latency, with no labels and no training code.

    Example: hwprof shrink model.onnx --data samples.npz --max-latency 50% --out small.onnx
    """
    with progress_display("shrink") as progress:
        result = hwprof.shrink(
            model,
            device,
            data=data,
            max_latency=max_latency,
            out=out,
            scaling=scaling,
            keep_input=keep_input,
            keep_float=keep_float,
            min_agreement=min_agreement,
            budget=budget,
            max_params=max_params,
            max_macs=max_macs,
            safe=safe,
            shapes=parse_shapes(shape),
            values=parse_values(value),
            seed=seed,
            run=run,
            workers=workers,
            scheduler=scheduler,
            force=force,
            host=host,
            env=env,
            overwrite=overwrite,
            workdir=workdir,
            progress=progress,
        )
    if as_json:
        print_json(result)
    else:
        _show(result)
    if result.problem:
        raise Exit(EXIT_NO)


def _show(result: ShrinkResult) -> None:
    if result.changes:
        rows = [
            (change.layer, _channels(change.before), _channels(change.after) if change.after else "left out")
            for change in result.changes
        ]
        print_table(("layer", "channels in, out", "now"), rows, "<>>")
        say()
    if result.front:
        say("The front of agreement against latency. Only the winner is fully repaired:")
        front = [
            (milliseconds(one.latency_ms), _time(one.measured_ms), f"{one.agreement:.1%}", one.onnx)
            for one in result.front
        ]
        estimate = "corrected prediction, ms" if result.baseline_measured else "predicted ms"
        print_table((estimate, "measured ms", "agreement", "file"), front, ">>><")
        say()
    if result.held_out:
        _show_comparison(result)
    if result.folder:
        say(f"The journal and the plots are in {result.folder}.")
    say(result.problem or f"Wrote {result.onnx}.")
    print_warnings(result.warnings)


def _show_comparison(result: ShrinkResult) -> None:
    baseline = milliseconds(result.baseline_ms)
    rows = [
        ("measured ms", baseline if result.baseline_measured else "", _time(result.measured_ms)),
        ("predicted ms", "" if result.baseline_measured else baseline, _time(result.uncorrected_ms)),
        ("MACs", f"{result.baseline_macs:,}", f"{result.macs:,}"),
        ("parameters", f"{result.baseline_parameters:,}", f"{result.parameters:,}"),
        ("precision", "", "int8" if result.int8 else ""),
        *(
            (name, format_sizes(result.baseline_shape[name]), format_sizes(shape))
            for name, shape in result.shape.items()
        ),
        ("agreement", "", _share(result.agreement)),
        ("same top score", "", _share(result.same_class)),
        ("accuracy", _share(result.baseline_accuracy), _share(result.accuracy)),
    ]
    print_table(("", "original", "shrunken"), [row for row in rows if any(row[1:])], "<>>")
    distilled = f" and distilled on {result.distilled_updates:,} batches" if result.distilled_updates else ""
    say(f"It was repaired{distilled}, and scored on {result.held_out} held-out calls of the model.")
    say(f"The limit is {milliseconds(result.limit_ms)} ms on {result.device}, whose rows are {result.source}.")
    if result.shape != result.baseline_shape and result.onnx:
        say("Its input is smaller: resize your images to it, or shrink again with --keep-input.")


def _channels(counts: tuple[int, int]) -> str:
    return f"{counts[0]}, {counts[1]}"


def _time(latency_ms: float | None) -> str:
    return "" if latency_ms is None else milliseconds(latency_ms)


def _share(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"
