"""Predictions as tables of text, for a terminal, a pull request, a notebook and the report."""

import math
from collections.abc import Callable, Sequence

from hwprof.data.results import format_axes, slow_state_lines, verdict_line
from hwprof.errors import HwprofError
from hwprof.graph.sizes import format_sizes
from hwprof.predictors.prediction import Change, KernelLatency, Prediction, Total
from hwprof.predictors.totals import SHOWN_MODULES
from hwprof.tables import Table
from hwprof.units import megabytes, milliseconds, short_count

OVERHEAD = "(call, inputs, outputs)"
# Stands beside a latency that has a warning.
WARNING_MARK = "†"
_SHOWN_OPERATORS = 6
_MOST_NODES_SHOWN = 3


def prediction_summary(prediction: Prediction, top: int) -> list[str | Table]:
    """Returns all that is shown of one prediction, with `top` kernels and changes. With 0, it has no tables."""
    parts: list[str | Table] = [headline(prediction), *slow_state_lines(prediction), f"  {sizes_line(prediction)}"]
    if top:
        for table in (*totals_tables(prediction), kernels_table(prediction, top)):
            parts += ["", table]
    if prediction.changes is not None:
        parts += ["", baseline_line(prediction)]
        parts += [changes_table(prediction.changes, top)] if top and prediction.changes else []
    return parts + ([verdict_line(prediction.problems)] if prediction.problems is not None else [])


def headline(prediction: Prediction) -> str:
    """Returns the line that gives a prediction's latency, its source and its interval."""
    return (
        f"{subject_of(prediction)}: {milliseconds(prediction.latency_ms)} ms on {prediction.device}, "
        f"predicted from {prediction.source} rows "
        f"(90% interval: {milliseconds(prediction.low_ms)} to {milliseconds(prediction.high_ms)} ms)"
    )


def sizes_line(prediction: Prediction) -> str:
    """Returns the line that gives a model's MACs, parameters and memory, and the time for each item of a batch."""
    line = (
        f"{short_count(prediction.macs)} MACs, {short_count(prediction.parameters)} parameters, "
        f"{megabytes(prediction.memory_bytes)} of weights and live activations"
    )
    return f"{line}; {item_time(prediction)} ms for each of {prediction.batch} items" if item_time(prediction) else line


def subject_of(result: Prediction | HwprofError) -> str:
    """Returns a model's name, with any sizes that are swept."""
    return f"{result.model} at {format_axes(result.axes)}" if result.axes else result.model


def item_time(prediction: Prediction) -> str:
    """Returns the milliseconds for each item, or nothing unless there is a batch of several."""
    return milliseconds(prediction.item_ms) if prediction.item_ms and prediction.batch != 1 else ""


def totals_tables(prediction: Prediction) -> list[Table]:
    """Returns the totals by operator, and by module if the file names any. Each accounts for the whole latency."""
    tables = [_totals_table(prediction, "operator", prediction.operators, _SHOWN_OPERATORS)]
    if prediction.modules:
        tables.append(_totals_table(prediction, "module", prediction.modules, SHOWN_MODULES))
    return tables


def _totals_table(prediction: Prediction, title: str, totals: Sequence[Total], most: int) -> Table:
    def row(name: str, parts: Sequence[Total]) -> list[str]:
        macs = sum(part.macs for part in parts)
        time = _time_and_share(sum(part.latency_ms for part in parts), prediction)
        return [*time, str(sum(part.count for part in parts)), short_count(macs) if macs else "", name]

    shown = totals if len(totals) == most + 1 else totals[:most]
    rows = [row(total.name, [total]) for total in shown]
    if others := totals[len(shown) :]:
        rows.append(row(f"({len(others)} more)", others))
    rows.append([*_time_and_share(prediction.overhead_ms, prediction), "", "", OVERHEAD])
    return Table(("ms", "share", "kernels", "MACs", title), rows, ">>>><")


def kernels_table(prediction: Prediction, top: int) -> Table:
    """Returns the `top` costliest kernels."""
    rows = [
        [
            *_time_and_share(kernel.latency_ms, prediction),
            short_count(kernel.macs) if kernel.macs else "",
            kernel.bound,
            kernel.op,
            shapes_of(kernel),
            place_of(kernel.module, kernel.nodes),
        ]
        for kernel in prediction.kernels[:top]
    ]
    return Table(("ms", "share", "MACs", "bound", "costliest kernels", "shapes", "where"), rows, ">>><<<<")


def baseline_line(prediction: Prediction) -> str:
    """Returns the line that sets a prediction against its baseline."""
    assert prediction.baseline_ms is not None
    return f"{prediction.slowdown:+.1%} against {prediction.baseline} ({milliseconds(prediction.baseline_ms)} ms)"


def changes_table(changes: Sequence[Change], top: int) -> Table:
    """Returns the `top` largest changes, the others together, and what no kernel accounts for."""
    of_kernels = [change for change in changes if change.nodes]
    rows = [_change_row(change) for change in of_kernels[:top]]
    if others := of_kernels[top:]:
        rows.append([_signed(sum(change.delta_ms for change in others)), "", f"({len(others)} more)", "", "", ""])
    rows += [
        [_signed(change.delta_ms), "", "(the call, and unchanged kernels)", "", "", ""]
        for change in changes
        if not change.nodes
    ]
    return Table(("ms", "change", "kernel", "before", "after", "where"), rows, "><<<<<").without_empty_columns()


def _change_row(change: Change) -> list[str]:
    sides = [kernel for kernel in (change.before, change.after) if kernel]
    operators = " → ".join(dict.fromkeys(kernel.op for kernel in sides))
    shapes = [shapes_of(kernel) if kernel else "" for kernel in (change.before, change.after)]
    return [_signed(change.delta_ms), change.change, operators, *shapes, place_of(sides[-1].module, change.nodes)]


def by_model(results: Sequence[Prediction | HwprofError]) -> list[dict[str, Prediction | HwprofError]]:
    """Returns for each model and size its results by device, fastest on the first device first."""
    rows: dict[str, dict[str, Prediction | HwprofError]] = {}
    for result in results:
        rows.setdefault(subject_of(result), {})[result.device] = result
    return sorted(rows.values(), key=lambda row: [getattr(result, "latency_ms", math.inf) for result in row.values()])


def comparison_table(results: Sequence[Prediction | HwprofError], with_memory: bool) -> Table:
    """Returns a row for each model and size, with columns for each device. One device always has its memory shown."""
    devices = list(dict.fromkeys(result.device for result in results))
    is_one = len(devices) == 1
    # For each device: a column's heading, its side, and its text for a prediction.
    columns: list[tuple[str, str, Callable[[Prediction], str]]] = [
        ("", "<", lambda one: WARNING_MARK if one.warnings else ""),
        ("90% interval", ">", lambda one: f"{milliseconds(one.low_ms)} to {milliseconds(one.high_ms)}" * is_one),
        ("ms an item", ">", item_time),
        ("change", ">", lambda one: "" if one.slowdown is None else f"{one.slowdown:+.1%}"),
        ("memory", ">", lambda one: megabytes(one.memory_bytes) * (is_one or with_memory)),
        ("limit", "<", lambda one: (one.verdict or "").upper()),
    ]
    rows = []
    for by_device in by_model(results):
        predictions = [result for result in by_device.values() if isinstance(result, Prediction)]
        row = []
        for result in by_device.values():
            if isinstance(result, Prediction):
                row += [milliseconds(result.latency_ms), *(text(result) for _, _, text in columns)]
            else:
                row += ["error", *[""] * len(columns)]
        macs = short_count(predictions[0].macs) if predictions else ""
        rows.append([*row, macs, format_axes(result.axes), result.model])
    header = [title for device in devices for title in (f"{device} ms", *(title for title, _, _ in columns))]
    align = (">" + "".join(side for _, side, _ in columns)) * len(devices)
    return Table([*header, "MACs", "sizes", "model"], rows, align + "><<").without_empty_columns()


def sources_line(predictions: Sequence[Prediction]) -> str:
    """Returns the line that says what a table of predictions rests on."""
    sources = {prediction.device: prediction.source for prediction in predictions}
    line = "Predicted " + ", ".join(f"on {device} from {source} rows" for device, source in sources.items()) + "."
    if baselines := [prediction.baseline for prediction in predictions if prediction.baseline]:
        line += f" Changes are against {baselines[0]}."
    if any(prediction.verdict == "unsure" for prediction in predictions):
        line += " UNSURE fails, since doubtful parts could break a limit."
    return line + (f" {WARNING_MARK} has a warning." if any(prediction.warnings for prediction in predictions) else "")


def shapes_of(kernel: KernelLatency) -> str:
    """Returns the shapes of a kernel's first input and of its result."""
    return " → ".join(dict.fromkeys(format_sizes(shape) for shape in (kernel.input_shape, kernel.output_shape)))


def place_of(module: str, nodes: Sequence[str]) -> str:
    """Returns where a kernel is in its model: its module, or else its first nodes."""
    shown = ", ".join(nodes[:_MOST_NODES_SHOWN])
    return module or (f"{shown}, …" if len(nodes) > _MOST_NODES_SHOWN else shown)


def _time_and_share(time_ms: float, prediction: Prediction) -> list[str]:
    return [milliseconds(time_ms), f"{time_ms / prediction.latency_ms:.1%}"]


def _signed(delta_ms: float) -> str:
    return ("-" if delta_ms < 0 else "+") + milliseconds(abs(delta_ms))
