from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

import hwprof
from hwprof.cli.options import (
    DeviceOption,
    JsonOption,
    ModelsArgument,
    SafeOption,
    ShapeOption,
    WorkdirOption,
)
from hwprof.cli.output import NO, error_entry, print_json, print_table, print_warnings, say, say_slow_state
from hwprof.errors import InputError
from hwprof.graph.sizes import parse_shapes
from hwprof.units import milliseconds

if TYPE_CHECKING:
    from hwprof import Prediction

_NAMES_SHOWN = 3


def predict(
    models: ModelsArgument,
    device: DeviceOption = None,
    shape: ShapeOption = None,
    max_latency: Annotated[float | None, Option(metavar="MS", help="Exit with 3 if a model is slower.")] = None,
    safe: SafeOption = False,
    baseline: Annotated[str | None, Option(metavar="MODEL", help="An ONNX file to compare with.")] = None,
    baseline_device: Annotated[
        str | None, Option(metavar="DEVICE", help="The profile or predictor for --baseline. Default: --device.")
    ] = None,
    max_slowdown: Annotated[
        str | None, Option(metavar="5%", help="Exit with 3 if a model is slower than --baseline by more.")
    ] = None,
    allow_unknown: Annotated[
        bool,
        Option("--allow-unknown", help="Judge a limit by the prediction, though the table does not cover the model."),
    ] = False,
    top: Annotated[int, Option(min=0, help="How many of the costliest kernels to show.")] = 10,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Predict the latency of ONNX files, kernel by kernel, and check it against limits.

    Example: hwprof predict new.onnx --max-latency 33 --baseline old.onnx --max-slowdown 5%
    """
    from hwprof.predictors.gate import Gate, parse_percentage

    if baseline is None and (max_slowdown is not None or baseline_device is not None):
        option = "--baseline-device" if max_slowdown is None else "--max-slowdown"
        raise InputError(f"{option} needs a model to compare with. Name it with --baseline.")
    slowdown = None if max_slowdown is None else parse_percentage(max_slowdown)
    shapes, predictor = parse_shapes(shape), hwprof.load_predictor(device, workdir=workdir)
    of_baseline = hwprof.load_predictor(baseline_device, workdir=workdir) if baseline_device else predictor
    before = None if baseline is None else of_baseline.predict_many([baseline], shapes)[0]
    if isinstance(before, InputError):
        raise InputError(f"--baseline {baseline}: {before}")
    gate = Gate(max_latency, safe, before, slowdown, allow_unknown)
    entries: list[dict[str, Any]] = []
    for model, result in zip(models, predictor.predict_many(models, shapes), strict=True):
        if before and not isinstance(result, InputError):
            result = _beside_baseline(result, before)
        if isinstance(result, InputError):
            entries.append(error_entry(model, result))
            continue
        problems = gate.problems(result)
        entries.append(vars(result) | ({"passed": not problems, "problems": problems} if gate.has_limit else {}))
        if before:
            entries[-1] |= {"baseline_ms": before.latency_ms, "slowdown": gate.slowdown(result)}
        if not as_json:
            _show(result, top)
            if before:
                say(f"{gate.slowdown(result):+.1%} against {baseline} ({milliseconds(before.latency_ms)} ms)")
            if gate.has_limit:
                say(f"FAIL: {'; '.join(problems)}." if problems else "PASS")
    if as_json:
        print_json(entries)
    else:
        for topic, text in next((entry["about"] for entry in entries if "about" in entry), {}).items():
            say(f"{topic.title()}: {text}")
    if any("error" in entry for entry in entries):
        raise Exit(InputError.exit_status)
    if any(entry.get("problems") for entry in entries):
        raise Exit(NO)


def _beside_baseline(prediction: "Prediction", baseline: "Prediction") -> "Prediction | InputError":
    """The prediction with the baseline's warnings too, or the reason why the two do not compare."""
    from hwprof.predictors.gate import require_comparable

    try:
        require_comparable(prediction, baseline)
    except InputError as error:
        return error
    return replace(prediction, warnings=[*prediction.warnings, *(f"The baseline: {w}" for w in baseline.warnings)])


def _show(prediction: "Prediction", top: int) -> None:
    total = prediction.latency_ms
    say(
        f"{prediction.model}: {milliseconds(total)} ms on {prediction.device}, predicted from {prediction.source} rows "
        f"(90% interval: {milliseconds(prediction.low_ms)} to {milliseconds(prediction.high_ms)} ms)"
    )
    say_slow_state(prediction)
    parts = [
        (
            kernel.latency_ms,
            kernel.bound,
            kernel.op,
            ", ".join(kernel.nodes[:_NAMES_SHOWN]) + ", …" * (len(kernel.nodes) > _NAMES_SHOWN),
        )
        for kernel in prediction.kernels[:top]
    ]
    if rest := prediction.kernels[top:]:
        parts.append((sum(kernel.latency_ms for kernel in rest), "", f"({len(rest)} more)", ""))
    parts.append((prediction.overhead_ms, "", "(call, inputs, outputs)", ""))
    if top:
        rows = [(milliseconds(time), f"{time / total:.1%}", *labels) for time, *labels in parts]
        print_table(("ms", "share", "bound", "kernel", "nodes"), rows, ">><<<")
    print_warnings(prediction.warnings)
