"""Turns the layers of a vendor's report into the kernels of a graph, and refuses a report of another model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hwprof.data.records import KernelRecord, Timing
from hwprof.errors import InputError
from hwprof.graph.counter_map import CounterMap
from hwprof.graph.graph import Graph
from hwprof.graph.onnx_io.reader import ConvertedModel
from hwprof.importers.base import ImportContext
from hwprof.importers.reports.base import Report, ReportedLayer
from hwprof.importers.reports.layer_names import Owner, with_node_names

# Only a report's total is kept if more than this share of its time is in layers that do not name their nodes.
_MOST_OPAQUE_SHARE = 0.1

# A report is taken to be of another model if it is beyond any of the following.
# The share of its time in layers whose names the model does not have.
_MOST_UNKNOWN_SHARE = 0.5
# The share of its time in convolutions and dense layers whose names the model gives to other operators.
_MOST_MISPLACED_SHARE = 0.1
# Its convolutions and dense layers, for each node of the model that has MACs.
_MOST_LAYERS_PER_NODE = 1.2
# The share of the model's MACs for which it has no time.
_MOST_UNTIMED_MACS_SHARE = 0.05


def kernel_records(
    report: Report, model: Path, converted: ConvertedModel, context: ImportContext
) -> list[KernelRecord]:
    """Returns the kernels of a report, or none, with a warning, if too much of its time cannot be matched to nodes."""
    graph = converted.graph
    owner = CounterMap(graph, [], converted.producers).owner
    layers = with_node_names([layer for layer in report.layers if layer.latency_ms > 0], graph, owner)
    opaque = [layer for layer in layers if layer.role == "opaque"]
    if not layers or _time_share(opaque, layers) > _MOST_OPAQUE_SHARE:
        context.warnings.append(f"{report.path} does not say which nodes its layers ran, so only its total is kept.")
        return []
    launched, times_ms = _launches(graph, layers, owner)
    kernels = []
    for names, indices in CounterMap(graph, launched, converted.producers).groups:
        total_ms = sum(times_ms[index] for index in indices)
        kernels.append(KernelRecord(names, Timing(total_ms, [total_ms]) if total_ms else None))
    if problem := _mismatch(converted, layers, owner, kernels):
        cure = "Give --model the ONNX file that was run, with the same node names, or import the whole calls alone."
        raise InputError(f"{report.path} does not fit {model}: {problem}. {cure}")
    return kernels


def _time_share(some: Sequence[ReportedLayer], layers: Sequence[ReportedLayer]) -> float:
    return sum(layer.latency_ms for layer in some) / sum(layer.latency_ms for layer in layers)


def _launches(graph: Graph, layers: Sequence[ReportedLayer], owner: Owner) -> tuple[list[dict[str, Any]], list[float]]:
    """Returns the layers as a worker would list them, each reading the one before it, and the time of each.

    Parallel branches that were merged into one layer share its time by their MACs.
    """
    macs = {node.name: node.layer.macs for node in graph.nodes}
    launched: list[dict[str, Any]] = []
    times_ms: list[float] = []

    def launch(names: list[str], role: str, time_ms: float) -> None:
        inputs = [len(launched) - 1] if launched else []
        launched.append({"names": names, "role": role, "inputs": inputs})
        times_ms.append(time_ms)

    launch([tensor.name for tensor in graph.inputs], "input", 0)
    for layer in layers:
        weights = [1 + max((macs.get(owner(name) or "", 0) for name in names), default=0) for names in layer.branches]
        role = "conversion" if layer.role == "conversion" else "compute"
        for names, weight in zip(layer.branches, weights, strict=True):
            launch(names, role, layer.latency_ms * weight / sum(weights))
    launch([], "output", 0)
    return launched, times_ms


def _mismatch(
    converted: ConvertedModel, layers: Sequence[ReportedLayer], owner: Owner, kernels: Sequence[KernelRecord]
) -> str | None:
    """Returns why the report seems to be of another model, or None if it fits."""
    live = converted.graph.without_dead_nodes()
    names_in_file = set(converted.producers.values())
    macs_by_node = {node.name: node.layer.macs for node in live.nodes if node.layer.macs}
    # The nodes of the kernels that have both a time and MACs.
    timed_nodes: set[str] = set()
    for kernel in kernels:
        if kernel.timing and any(name in macs_by_node for name in kernel.nodes):
            timed_nodes.update(kernel.nodes)

    unknown = []
    misplaced = []
    for layer in sorted(layers, key=lambda layer: -layer.latency_ms):
        names = [name for branch in layer.branches for name in branch]
        nodes = [node for name in names if (node := owner(name))]
        if layer.role == "compute" and not nodes and names_in_file.isdisjoint(names):
            unknown.append(layer)
        elif layer.multiplies and nodes and timed_nodes.isdisjoint(nodes):
            misplaced.append(layer)
    if _time_share(unknown, layers) > _MOST_UNKNOWN_SHARE:
        return f"the model has no node {' '.join(unknown[0].branches[0])!r}"
    if _time_share(misplaced, layers) > _MOST_MISPLACED_SHARE:
        return f"node {' '.join(misplaced[0].branches[0])!r} is another operator there"

    count = sum(layer.multiplies for layer in layers)
    if count > _MOST_LAYERS_PER_NODE * len(macs_by_node):
        return f"it has {count} convolutions and dense layers, and the model {len(macs_by_node)}"
    untimed = {name: macs for name, macs in macs_by_node.items() if name not in timed_nodes}
    if sum(untimed.values()) > _MOST_UNTIMED_MACS_SHARE * live.macs:
        return f"it has no time for node {next(iter(untimed))!r}"
    return None
