"""Joins a model's reports with its graph into one record."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

from hwprof.data.importers.reports import Report, ReportedLayer
from hwprof.data.importers.source import Entry, Reading, Source
from hwprof.data.records import KernelRecord, Record, Timing
from hwprof.errors import InputError
from hwprof.graph.counter_map import CounterMap
from hwprof.graph.graph import Graph
from hwprof.graph.onnx_io.reader import Imported

_MOST_OPAQUE_SHARE = 0.1
_MOST_STRANGE_SHARE = 0.5
_MOST_UNTIMED_MACS = 0.05
_MOST_SAMPLES = 100


def join_reports(reports: Sequence[Report], model: Path, reading: Reading) -> Source:
    """Takes at most one report of calls and one of layers."""
    imported = reading.model(model)
    graph, conditions = imported.graph, {}
    for report in reports:
        if (report.batch or 1) > 1 and not any(report.batch in tensor.shape for tensor in graph.inputs):
            raise InputError(f"{report.path} was run at batch {report.batch}, unlike {model}. Give that in --shape.")
        if report.requests is not None:
            conditions["mode"] = f"{report.requests} requests at once" * (report.requests > 1)
        if (report.requests or 1) > 1:
            reading.warnings.append(
                f"{report.path} ran {report.requests} requests at once, which slows each. For the latency of one "
                "call, run benchmark_app with -api sync -hint latency."
            )
    calls_ms = [call_ms for report in reports for call_ms in report.calls_ms if call_ms > 0]
    layers = [layer for report in reports for layer in report.layers if layer.latency_ms > 0]
    if not calls_ms and not layers:
        return Source([None], conditions)
    layers_ms = sum(layer.latency_ms for layer in layers)
    latency_ms = median(calls_ms) if calls_ms else layers_ms
    device_ms = next((report.device_ms for report in reports if report.device_ms), layers_ms)
    call = Timing(
        latency_ms, calls_ms[-_MOST_SAMPLES:] or [latency_ms], device_ms if 0 < device_ms <= latency_ms else None
    )
    path = next((report.path for report in reports if report.layers), None)
    if sum(layer.latency_ms for layer in layers if layer.role == "opaque") > _MOST_OPAQUE_SHARE * layers_ms:
        reading.warnings.append(f"{path} does not say which nodes its largest layers ran, so only its total is kept.")
        layers = []
    try:
        kernels = _kernels(imported, layers) if layers else []
    except InputError as error:
        cure = "Give --model the ONNX file that was run, with the same node names."
        raise InputError(f"{path} does not fit {model}: {error}. {cure}") from error
    return Source([Entry(Record(graph, "report", False, call, kernels, source="imported"))], conditions)


def _kernels(imported: Imported, layers: Sequence[ReportedLayer]) -> list[KernelRecord]:
    graph = imported.graph
    launched, times = _launches(imported, layers)
    groups = CounterMap(graph, launched, imported.makers).groups
    totals = [(names, sum(times[index] for index in indices)) for names, indices in groups]
    timed = {name for names, total in totals if total for name in names}
    live = graph.without_dead_nodes()
    untimed = [node for node in live.nodes if node.layer.macs and node.name not in timed]
    if sum(node.layer.macs for node in untimed) > _MOST_UNTIMED_MACS * live.macs:
        raise InputError(f"it has no time for node {untimed[0].name!r}")
    return [KernelRecord(names, Timing(total, [total]) if total else None) for names, total in totals]


def _launches(imported: Imported, layers: Sequence[ReportedLayer]) -> tuple[list[dict[str, Any]], list[float]]:
    """The layers as a worker would list them, and their times. Merged branches share theirs by MACs."""
    graph = imported.graph
    owner, macs = CounterMap(graph, [], imported.makers).owner, {node.name: node.layer.macs for node in graph.nodes}
    entries: list[tuple[list[str], str, float]] = [([tensor.name for tensor in graph.inputs], "input", 0)]
    strange, in_file = [], set(imported.makers.values())
    for layer in layers:
        branches = [[n if owner(n) else _longer_name(n, graph) for n in names] for names in layer.branches]
        weights = [1 + max((macs.get(owner(name) or "", 0) for name in names), default=0) for names in branches]
        role = "conversion" if layer.role == "conversion" else "compute"
        entries += [(b, role, layer.latency_ms * w / sum(weights)) for b, w in zip(branches, weights, strict=True)]
        if layer.role == "compute" and not any(name in in_file or owner(name) for names in branches for name in names):
            strange.append(layer)
    if sum(layer.latency_ms for layer in strange) > _MOST_STRANGE_SHARE * sum(layer.latency_ms for layer in layers):
        slowest = max(strange, key=lambda layer: layer.latency_ms)
        raise InputError(f"the model has no node {' '.join(slowest.branches[0])!r}")
    entries.append(([], "output", 0))
    launched = [
        {"names": names, "role": role, "inputs": [at - 1] if at else []} for at, (names, role, _) in enumerate(entries)
    ]
    return launched, [time for *_, time in entries]


def _longer_name(name: str, graph: Graph) -> str:
    """A converter may have split the layer `fc` into `fc_0` and `fc_1`."""
    parts = [node for node in graph.nodes if node.name.startswith((name + "_", name + "/"))] if name else []
    return max(parts, key=lambda node: node.layer.macs).name if parts else name
