"""The `predict` command: prints predictions, and checks them against limits."""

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
    ValueOption,
    WorkdirOption,
)
from hwprof.cli.output import EXIT_NO, error_entry, print_json, print_table, print_warnings, say, say_slow_state
from hwprof.errors import InputError
from hwprof.graph.sizes import GivenShapes, GivenValues, parse_shapes, parse_values
from hwprof.units import milliseconds

if TYPE_CHECKING:
    from hwprof import Prediction, Predictor
    from hwprof.predictors.gate import Gate

_MOST_NODES_SHOWN = 3


def predict(
    models: ModelsArgument,
    device: DeviceOption = None,
    shape: ShapeOption = None,
    value: ValueOption = None,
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
        Option("--allow-unknown", help="Check a limit by the prediction, though the table does not cover the model."),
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
    slowdown_limit = None if max_slowdown is None else parse_percentage(max_slowdown)
    shapes = parse_shapes(shape)
    values = parse_values(value)
    predictor = hwprof.load_predictor(device, workdir=workdir)
    baseline_predictor = hwprof.load_predictor(baseline_device, workdir=workdir) if baseline_device else predictor
    gate = Gate(
        max_latency_ms=max_latency,
        safe=safe,
        baseline=None if baseline is None else _predict_baseline(baseline_predictor, baseline, shapes, values),
        max_slowdown=slowdown_limit,
        allow_unknown=allow_unknown,
    )

    entries: list[dict[str, Any]] = []
    for model, result in zip(models, predictor.predict_many(models, shapes, values), strict=True):
        if gate.baseline and not isinstance(result, InputError):
            result = _beside_baseline(result, gate.baseline)
        if isinstance(result, InputError):
            entries.append(error_entry(model, result))
            continue
        problems = gate.problems(result)
        entries.append(_json_entry(result, gate, problems))
        if not as_json:
            _show_prediction(result, top)
            _show_verdict(result, gate, problems)
    if as_json:
        print_json(entries)
    else:
        _show_about(entries)
    if any("error" in entry for entry in entries):
        raise Exit(InputError.exit_status)
    if any(entry.get("problems") for entry in entries):
        raise Exit(EXIT_NO)


def _predict_baseline(predictor: "Predictor", model: str, shapes: GivenShapes, values: GivenValues) -> "Prediction":
    try:
        return predictor.predict(model, shapes, values)
    except InputError as error:
        raise InputError(f"--baseline {model}: {error}") from error


def _beside_baseline(prediction: "Prediction", baseline: "Prediction") -> "Prediction | InputError":
    """Returns the prediction with the baseline's warnings too, or the reason why the two do not compare."""
    from hwprof.predictors.gate import require_comparable

    try:
        require_comparable(prediction, baseline)
    except InputError as error:
        return error
    of_baseline = [f"The baseline: {warning}" for warning in baseline.warnings]
    return replace(prediction, warnings=[*prediction.warnings, *of_baseline])


def _json_entry(prediction: "Prediction", gate: "Gate", problems: list[str]) -> dict[str, Any]:
    """Returns the prediction's fields, with further keys if there is a limit or a baseline."""
    entry = dict(vars(prediction))
    if gate.has_limit:
        entry |= {"passed": not problems, "problems": problems}
    if gate.baseline:
        entry |= {"baseline_ms": gate.baseline.latency_ms, "slowdown": gate.slowdown(prediction)}
    return entry


def _show_prediction(prediction: "Prediction", top: int) -> None:
    say(
        f"{prediction.model}: {milliseconds(prediction.latency_ms)} ms on {prediction.device}, "
        f"predicted from {prediction.source} rows "
        f"(90% interval: {milliseconds(prediction.low_ms)} to {milliseconds(prediction.high_ms)} ms)"
    )
    say_slow_state(prediction)
    if top:
        _show_kernels(prediction, top)
    print_warnings(prediction.warnings)


def _show_kernels(prediction: "Prediction", top: int) -> None:
    """Prints a table of the `top` costliest kernels, the others together, and the overhead."""

    def row(time_ms: float, label: str, bound: str = "", nodes: str = "") -> tuple[str, ...]:
        return milliseconds(time_ms), f"{time_ms / prediction.latency_ms:.1%}", bound, label, nodes

    rows = [
        row(kernel.latency_ms, kernel.op, bound=kernel.bound, nodes=_first_names(kernel.nodes))
        for kernel in prediction.kernels[:top]
    ]
    if others := prediction.kernels[top:]:
        rows.append(row(sum(kernel.latency_ms for kernel in others), f"({len(others)} more)"))
    rows.append(row(prediction.overhead_ms, "(call, inputs, outputs)"))
    print_table(("ms", "share", "bound", "kernel", "nodes"), rows, ">><<<")


def _first_names(names: list[str]) -> str:
    shown = ", ".join(names[:_MOST_NODES_SHOWN])
    return f"{shown}, …" if len(names) > _MOST_NODES_SHOWN else shown


def _show_verdict(prediction: "Prediction", gate: "Gate", problems: list[str]) -> None:
    """Prints the change against any baseline, and whether the prediction passes any limits."""
    if baseline := gate.baseline:
        say(f"{gate.slowdown(prediction):+.1%} against {baseline.model} ({milliseconds(baseline.latency_ms)} ms)")
    if gate.has_limit:
        say(f"FAIL: {'; '.join(problems)}." if problems else "PASS")


def _show_about(entries: list[dict[str, Any]]) -> None:
    """Prints, once, what a starter predictor says of itself."""
    about: dict[str, str] = next((entry["about"] for entry in entries if "about" in entry), {})
    for topic, text in about.items():
        say(f"{topic.title()}: {text}")
