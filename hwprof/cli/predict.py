"""The `predict` command: prints predictions, and checks them against limits."""

from typing import Annotated

from typer import Exit, Option

import hwprof
from hwprof.cli.options import (
    BaselineDeviceOption,
    BaselineOption,
    JsonOption,
    ModelsArgument,
    PairedOption,
    SafeOption,
    SweptShapeOption,
    ValueOption,
    WorkdirOption,
)
from hwprof.cli.output import EXIT_NO, choose_format, json_entry, print_errors, print_json, progress_display
from hwprof.errors import InputError
from hwprof.graph.sizes import parse_shapes, parse_values


def predict(
    models: ModelsArgument,
    device: Annotated[
        list[str] | None,
        Option(help="A profile, a starter or a predictor file. Repeat it for others. Default: the only profile."),
    ] = None,
    shape: SweptShapeOption = None,
    paired: PairedOption = False,
    value: ValueOption = None,
    max_latency: Annotated[float | None, Option(metavar="MS", help="Exit with 3 if a model is slower.")] = None,
    safe: SafeOption = False,
    max_memory: Annotated[str | None, Option(metavar="64MB", help="Exit with 3 if a model may need more.")] = None,
    baseline: BaselineOption = None,
    baseline_device: BaselineDeviceOption = None,
    max_slowdown: Annotated[
        str | None, Option(metavar="5%", help="Exit with 3 if a model is slower than --baseline by more.")
    ] = None,
    allow_unknown: Annotated[
        bool, Option("--allow-unknown", help="Check a limit by the prediction as it is, and not by its worst case.")
    ] = False,
    top: Annotated[int, Option(min=0, help="How many of the costliest kernels, and of the changes, to show.")] = 10,
    form: Annotated[
        str | None, Option("--format", metavar="NAME", help="text (the default), csv, or markdown for a pull request.")
    ] = None,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Predict the latency and memory of ONNX files, show where the time goes, and check them against limits.

    Several models, devices or sizes give one table.

    Example: hwprof predict new.onnx --max-latency 33 --baseline old.onnx --max-slowdown 5%
    """
    from hwprof.cli import predict_output

    form = choose_format(form, as_json, ("text", "csv", "markdown"))
    with progress_display("predict") as progress:
        results = hwprof.predict(
            models,
            device,
            shapes=parse_shapes(shape),
            values=parse_values(value),
            paired=paired,
            max_latency_ms=max_latency,
            safe=safe,
            max_memory=max_memory,
            baseline=baseline,
            baseline_device=baseline_device,
            max_slowdown=max_slowdown,
            allow_unknown=allow_unknown,
            workdir=workdir,
            progress=progress,
        )
    errors = [result for result in results if isinstance(result, InputError)]
    if as_json:
        print_json(list(map(json_entry, results)))
    elif form == "csv":
        print(results.to_csv(), end="")
    elif form == "markdown":
        print(predict_output.markdown(results, top, with_memory=max_memory is not None))
    else:
        predict_output.show(results, top, with_memory=max_memory is not None)
    print_errors(errors)
    if errors:
        raise Exit(InputError.exit_status)
    if any(getattr(result, "problems", None) for result in results):
        raise Exit(EXIT_NO)
