"""Turns a search's result into that of `shrink`, and decides whether its winner is fit to ship."""

from dataclasses import replace

from hwprof.nas.results.result import Network, SearchResult
from hwprof.nas.tasks.shrink.original import Original
from hwprof.nas.tasks.shrink.planning.plan import Plan
from hwprof.nas.tasks.shrink.result import FrontModel, LayerChange, ShrinkResult
from hwprof.units import milliseconds


def with_search(result: ShrinkResult, found: SearchResult, original: Original, min_agreement: float) -> ShrinkResult:
    """Returns `result` with the winner's figures, and with a `problem` if it must not be written."""
    front = [FrontModel(one.onnx, one.latency_ms, one.measured_ms, one.accuracy) for one in found.front]
    result = replace(result, front=front, run=found.run, folder=found.folder, plots=found.plots)
    best = found.best
    if best is None:
        return replace(result, problem=" ".join(found.warnings))
    plan = Plan.parse(best.architecture)
    result = replace(
        result,
        latency_ms=best.latency_ms,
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
        return replace(result, problem=_wrecked(best, front, min_agreement))
    return result


def _wrecked(best: Network, front: list[FrontModel], min_agreement: float) -> str:
    good = next((one for one in front if one.agreement >= min_agreement), None)
    example = f" ({milliseconds(good.latency_ms)} ms gives {good.agreement:.1%})" if good else ""
    return (
        f"The limit can be met only by wrecking the model: the best agreement is {best.accuracy:.1%}, below "
        f"--min-agreement {min_agreement:g}. Raise the limit{example}, or give more --data and --budget. "
        f"That model is {best.onnx}."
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
