"""Joins a model's reports with its graph into one record."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from statistics import median
from typing import Any

from hwprof.data.records import KernelRecord, Record, Timing
from hwprof.errors import InputError
from hwprof.graph.counter_map import CounterMap
from hwprof.graph.graph import Graph
from hwprof.graph.loader import open_model
from hwprof.graph.onnx_io.inputs import FixedSizesError, declared_inputs
from hwprof.graph.onnx_io.reader import ConvertedModel
from hwprof.graph.sizes import format_sizes
from hwprof.importers.reports.base import OPENVINO, TENSORRT, Report, ReportedLayer
from hwprof.importers.reports.layer_names import Owner, with_node_names
from hwprof.importers.source import Entry, Reading, Source

_MOST_OPAQUE_SHARE = 0.1
_MOST_STRANGE_SHARE = 0.5
_MOST_UNTIMED_MACS = 0.05
_MOST_MISPLACED_SHARE = 0.1
_MOST_LAYERS_PER_NODE = 1.2
_MOST_SAMPLES = 100


def join_reports(reports: Sequence[Report], model: Path, reading: Reading) -> Source:
    """Takes the reports of one run: at most one of calls, one of layers, and one without times."""
    if not any(report.calls_ms or report.layers for report in reports) and reports[0].runtime == TENSORRT:
        raise InputError(f"{reports[0].path} has no times. Import it together with that engine's profile or times.")
    imported, conditions = _model_as_run(reports, model, reading), {"runtime": reports[0].runtime}
    for report in reports:
        reading.warnings += report.warnings + _check_run(report, model, imported.graph)
        if report.requests is not None:
            conditions["mode"] = f"{report.requests} requests at once" * (report.requests > 1)
        # A quantised model says itself what runs in int8, in a profile of any precision.
        if report.precision and not imported.graph.runs_in_int8:
            conditions["precision"] = report.precision
    sizes = ", ".join(format_sizes(tensor.shape) for tensor in imported.graph.inputs)
    target = next((report.target for report in reports if report.target), None)
    reported = {"target device": target} if target else {}
    about = filter(None, (reports[0].runtime, target, conditions.get("precision")))
    description = f"{' and '.join(str(r.path) for r in reports)}, of {model} at {sizes} ({', '.join(about)})"
    if (call := _call(reports)) is None:
        return Source(description, [None], conditions, reported)
    detailed = next((report for report in reports if report.layers), None)
    kernels = _kernels(_as_in_call(detailed, reports, call), model, imported, reading) if detailed else []
    record = Record(imported.graph, "report", False, call, kernels, source="imported")
    return Source(description, [Entry(record, f"{model} in {reports[0].path}")], conditions, reported)


def _model_as_run(reports: Sequence[Report], model: Path, reading: Reading) -> ConvertedModel:
    """At the sizes that the reports state. Of their tools, only benchmark_app can change a model's fixed sizes."""
    shapes, inputs = dict(reading.shapes), list(declared_inputs(open_model(model)))
    for report in reports:
        for stated, shape in report.input_shapes.items():
            for name in [stated] if stated else inputs:
                if name not in inputs:
                    raise InputError(
                        f"{report.path} has an input {name!r}, and {model} has none. Give the --model that was run."
                    )
                if shapes.setdefault(name, shape) != shape:
                    raise InputError(
                        f"{report.path} ran {name!r} at {format_sizes(shape)}, unlike --shape. Leave that out."
                    )
    try:
        return reading.model(model, shapes, reshaped=reports[0].runtime == OPENVINO)
    except FixedSizesError as error:
        if stating := next((report for report in reports if report.input_shapes), None):
            sizes = ", ".join(map(format_sizes, stating.input_shapes.values()))
            raise InputError(
                f"{stating.path} was run at {sizes}, but {model} is fixed at another size or batch. "
                "Give --model the ONNX file that was run."
            ) from error
        raise


def _as_in_call(detailed: Report, reports: Sequence[Report], call: Timing) -> Report:
    """The layers with the nodes that another report gives them, and together no longer than the call.

    Timing each layer slows it, by as much as a fifth on a GPU.
    """
    fused = {name: nodes for report in reports for name, nodes in report.fused_nodes.items()}
    total_ms = sum(max(layer.latency_ms, 0) for layer in detailed.layers)
    scale = min((call.device_ms or call.latency_ms) / total_ms, 1) if total_ms else 1
    layers = []
    for layer in detailed.layers:
        is_region = layer.name.startswith("{")
        if layer.name in fused and len(layer.branches) == 1 and layer.role != "conversion" and not is_region:
            layer = replace(layer, branches=[fused[layer.name]], role="compute")
        layers.append(replace(layer, latency_ms=layer.latency_ms * scale))
    return replace(detailed, layers=layers)


def _check_run(report: Report, model: Path, graph: Graph) -> list[str]:
    """Refuses a run at other sizes, and returns warnings."""
    shapes, cure = {tensor.shape for tensor in graph.inputs}, "Give the sizes that were run with --shape."
    if (report.batch or 1) > 1 and not any(shape[:1] == (report.batch,) for shape in shapes):
        raise InputError(f"{report.path} was run at batch {report.batch}, unlike {model}. {cure}")
    if report.shapes and report.shapes.isdisjoint(shapes):
        raise InputError(f"{report.path} was run on inputs of other sizes than {model} has. {cure}")
    warnings = []
    if report.model and PureWindowsPath(report.model).stem != model.stem:
        warnings.append(f"{report.path} is of {report.model}, and was imported as {model}.")
    if (report.requests or 1) > 1:
        warnings.append(
            f"{report.path} ran {report.requests} requests at once, which slows each. For the latency of one call, "
            "run benchmark_app with -api sync -hint latency."
        )
    return warnings


def _call(reports: Sequence[Report]) -> Timing | None:
    calls_ms = [call_ms for report in reports for call_ms in report.calls_ms if call_ms > 0]
    layers_ms = sum(max(layer.latency_ms, 0) for report in reports for layer in report.layers)
    if not calls_ms:
        return Timing(layers_ms, [layers_ms], layers_ms) if layers_ms else None
    latency_ms = median(calls_ms)
    if any(report.device_only for report in reports):
        return Timing(latency_ms, calls_ms[-_MOST_SAMPLES:], latency_ms)
    device_ms = next((report.device_ms for report in reports if report.device_ms), layers_ms)
    return Timing(latency_ms, calls_ms[-_MOST_SAMPLES:], device_ms if 0 < device_ms < 0.999 * latency_ms else None)


def _kernels(report: Report, model: Path, imported: ConvertedModel, reading: Reading) -> list[KernelRecord]:
    graph = imported.graph
    owner = CounterMap(graph, [], imported.makers).owner
    layers = with_node_names([layer for layer in report.layers if layer.latency_ms > 0], graph, owner)
    if not layers or _share([layer for layer in layers if layer.role == "opaque"], layers) > _MOST_OPAQUE_SHARE:
        reading.warnings.append(f"{report.path} does not say which nodes its layers ran, so only its total is kept.")
        return []
    launched, times = _launches(graph, layers, owner)
    groups = CounterMap(graph, launched, imported.makers).groups
    totals = [(names, sum(times[index] for index in indices)) for names, indices in groups]
    if problem := _misfit(imported, layers, owner, [names for names, total in totals if total]):
        cure = "Give --model the ONNX file that was run, with the same node names, or import the whole calls alone."
        raise InputError(f"{report.path} does not fit {model}: {problem}. {cure}")
    return [KernelRecord(names, Timing(total, [total]) if total else None) for names, total in totals]


def _share(some: Sequence[ReportedLayer], layers: Sequence[ReportedLayer]) -> float:
    return sum(layer.latency_ms for layer in some) / sum(layer.latency_ms for layer in layers)


def _launches(graph: Graph, layers: Sequence[ReportedLayer], owner: Owner) -> tuple[list[dict[str, Any]], list[float]]:
    """The layers as a worker would list them, and their times. Merged branches share theirs by MACs."""
    macs = {node.name: node.layer.macs for node in graph.nodes}
    entries: list[tuple[list[str], str, float]] = [([tensor.name for tensor in graph.inputs], "input", 0)]
    for layer in layers:
        weights = [1 + max((macs.get(owner(name) or "", 0) for name in names), default=0) for names in layer.branches]
        role = "conversion" if layer.role == "conversion" else "compute"
        for names, weight in zip(layer.branches, weights, strict=True):
            entries.append((names, role, layer.latency_ms * weight / sum(weights)))
    entries.append(([], "output", 0))
    launched = [
        {"names": names, "role": role, "inputs": [at - 1] if at else []} for at, (names, role, _) in enumerate(entries)
    ]
    return launched, [time for *_, time in entries]


def _misfit(
    imported: ConvertedModel, layers: Sequence[ReportedLayer], owner: Owner, timed: list[tuple[str, ...]]
) -> str:
    """Why the report seems to be of another model, if it does."""
    live, in_file = imported.graph.without_dead_nodes(), set(imported.makers.values())
    products = {node.name: node.layer.macs for node in live.nodes if node.layer.macs}
    in_products = {name for names in timed if not products.keys().isdisjoint(names) for name in names}
    strange, misplaced = [], []
    for layer in sorted(layers, key=lambda layer: -layer.latency_ms):
        names = [name for branch in layer.branches for name in branch]
        if layer.role == "compute" and not any(name in in_file or owner(name) for name in names):
            strange.append(layer)
        elif layer.multiplies and any(map(owner, names)) and in_products.isdisjoint(map(owner, names)):
            misplaced.append(layer)
    if _share(strange, layers) > _MOST_STRANGE_SHARE:
        return f"the model has no node {' '.join(strange[0].branches[0])!r}"
    if _share(misplaced, layers) > _MOST_MISPLACED_SHARE:
        return f"node {' '.join(misplaced[0].branches[0])!r} is another operator there"
    if (count := sum(layer.multiplies for layer in layers)) > _MOST_LAYERS_PER_NODE * len(products):
        return f"it has {count} convolutions and dense layers, and the model {len(products)}"
    untimed = {name: macs for name, macs in products.items() if name not in in_products}
    if sum(untimed.values()) > _MOST_UNTIMED_MACS * live.macs:
        return f"it has no time for node {next(iter(untimed))!r}"
    return ""
