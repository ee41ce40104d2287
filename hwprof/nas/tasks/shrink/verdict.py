"""Turns a search's result into that of `shrink`, and decides whether its winner is fit to ship."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hwprof.nas.results.journal import Refusal, Trial, read_journal
from hwprof.nas.results.result import Network, SearchResult
from hwprof.nas.tasks.shrink.original import Original
from hwprof.nas.tasks.shrink.planning.plan import Plan
from hwprof.nas.tasks.shrink.result import FrontModel, LayerChange, ShrinkResult
from hwprof.nas.tasks.shrink.task import ShrinkTask
from hwprof.units import milliseconds


def with_search(result: ShrinkResult, found: SearchResult, task: ShrinkTask, min_agreement: float) -> ShrinkResult:
    """Returns `result` with the winner's figures, and with a `problem` if it must not be written."""
    front = [FrontModel(one.onnx, one.latency_ms, one.measured_ms, one.accuracy) for one in found.front]
    result = replace(result, front=front, run=found.run, folder=found.folder, plots=found.plots)
    best = found.best
    if best is None:
        return replace(result, problem=" ".join(found.warnings))
    original = task.original
    plan = Plan.parse(best.architecture)
    result = replace(
        result,
        latency_ms=best.latency_ms,
        uncorrected_ms=task.timing.predicted_ms(plan),
        measured_ms=best.measured_ms,
        agreement=best.accuracy,
        same_class=best.details.get("same_class"),
        accuracy=best.details.get("labelled_accuracy"),
        baseline_accuracy=best.details.get("baseline_accuracy"),
        held_out=round(best.details["held_out_calls"]),
        shape=original.input_shapes(plan.form),
        int8=plan.form.int8,
        macs=best.macs,
        parameters=best.parameters,
        distilled_updates=round(best.details.get("distilled_updates", 0)),
        changes=_changes(original, plan),
        warnings=[*result.warnings, *found.warnings],
    )
    if result.baseline_measured and best.measured_ms is None:
        problem = f"The best model could not be measured. Run the same command with --run {found.run} to try again."
        return replace(result, problem=problem)
    if best.accuracy < min_agreement:
        return replace(result, problem=_wrecked(best, front, min_agreement, task.space.starts()))
    return result


def gate_warnings(result: ShrinkResult) -> list[str]:
    """Says if the file is measured within its limit, and would still fail a prediction's gate at that limit."""
    if result.uncorrected_ms is None or result.measured_ms is None or result.uncorrected_ms <= result.limit_ms:
        return []
    warning = (
        f"The model is measured within the limit, but `hwprof predict` gives {milliseconds(result.uncorrected_ms)} ms, "
        "and would fail it. Gate it with `hwprof measure --max-latency`, or shrink to a limit below the gate's."
    )
    return [warning]


def _wrecked(best: Network, front: list[FrontModel], min_agreement: float, starts: Sequence[Plan]) -> str:
    """Blames the limit only if every input size and precision has had its turn."""
    journal = read_journal(Path(best.onnx).parent)
    tried = {Plan.parse(entry.architecture).form for entry in journal.entries if isinstance(entry, Trial | Refusal)}
    below = f"the best agreement is {best.accuracy:.1%}, below the {min_agreement:.1%} of --min-agreement"
    if untried := [start for start in starts if start.form not in tried]:
        return (
            f"The budget ended with {len(untried)} of {len(starts)} input sizes and precisions untried, and {below}. "
            f"Raise --budget. That model is {best.onnx}."
        )
    good = next((one for one in front if one.agreement >= min_agreement), None)
    example = f" ({milliseconds(good.latency_ms)} ms gives {good.agreement:.1%})" if good else ""
    return (
        f"The limit can be met only by wrecking the model: {below}. "
        f"Raise the limit{example}, or give more --data and --budget. That model is {best.onnx}."
    )


def _changes(original: Original, plan: Plan) -> list[LayerChange]:
    cut = original.cut(original.model, plan, original.kept_units(plan), weightless=True)
    remaining = {node.name for node in cut.nodes}
    changes = []
    for layer in original.layers:
        before, after = (
            (shape[layer.input_axis], shape[layer.output_axis])
            for shape in (model.constants[layer.weight].shape for model in (original.model, cut))
        )
        if layer.name not in remaining or after != before:
            changes.append(LayerChange(layer.name, before, after if layer.name in remaining else None))
    return changes
