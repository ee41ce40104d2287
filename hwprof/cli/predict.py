from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

import hwprof
from hwprof.cli.options import DeviceOption, JsonOption, ModelsArgument, ShapeOption, WorkdirOption, parse_shapes
from hwprof.cli.output import milliseconds, print_error, print_json, print_table, print_warnings, say
from hwprof.errors import InputError

if TYPE_CHECKING:
    from hwprof import Prediction

_NAMES_SHOWN = 3


def predict(
    models: ModelsArgument,
    device: DeviceOption = None,
    shape: ShapeOption = None,
    top: Annotated[int, Option(min=0, help="How many of the costliest kernels to show.")] = 10,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Predict the latency of ONNX files, kernel by kernel.

    Example: hwprof predict model.onnx --device cpu
    """
    shapes, predictor = parse_shapes(shape), hwprof.load_predictor(device, workdir=workdir)
    entries: list[Any] = []
    for model in models:
        try:
            entries.append(predictor.predict(model, shapes))
        except InputError as error:
            entries.append({"model": model, "error": str(error)})
            print_error(str(error) if model in str(error) else f"{model}: {error}")
        else:
            if not as_json:
                _show(entries[-1], top)
    if as_json:
        print_json(entries)
    if any(isinstance(entry, dict) for entry in entries):
        raise Exit(InputError.exit_status)


def _show(prediction: "Prediction", top: int) -> None:
    total = prediction.latency_ms
    say(
        f"{prediction.model}: {milliseconds(total)} ms on {prediction.device}, predicted from {prediction.source} rows "
        f"(90% interval: {milliseconds(prediction.low_ms)} to {milliseconds(prediction.high_ms)} ms)"
    )
    parts = [
        (
            kernel.latency_ms,
            kernel.op,
            ", ".join(kernel.nodes[:_NAMES_SHOWN]) + ", …" * (len(kernel.nodes) > _NAMES_SHOWN),
        )
        for kernel in prediction.kernels[:top]
    ]
    if rest := prediction.kernels[top:]:
        parts.append((sum(kernel.latency_ms for kernel in rest), f"({len(rest)} more)", ""))
    parts.append((prediction.overhead_ms, "(call, inputs, outputs)", ""))
    if top:
        rows = [(milliseconds(time), f"{time / total:.1%}", *labels) for time, *labels in parts]
        print_table(("ms", "share", "kernel", "nodes"), rows, ">><<")
    print_warnings(prediction.warnings)
