"""Reads the JSON of ONNX Runtime's profiler."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

from hwprof.errors import InputError
from hwprof.importers.reports.base import ONNX_RUNTIME, Events, Report, ReportedLayer, finite_time
from hwprof.workers.ort_events import own_microseconds

_CPU = "CPUExecutionProvider"
_CONVERSION = re.compile(r"(ReorderInput|ReorderOutput|Transpose|Memcpy)(_token_\d+)?")
_PRODUCTS = ("Conv", "FusedConv", "Gemm", "FusedGemm")
# In its blocked layout, it runs batch norms and scales as convolutions.
_SCALES = ("_bn_nchwc", "_mul_nchwc")
# The first two calls allocate memory.
_COLD_CALLS = 2


@dataclass(frozen=True)
class _Call:
    """`nodes` are the host's events. `on_device` has each node's time in `Kernel` events. Times are in microseconds."""

    duration: float
    nodes: Events
    on_device: Mapping[str, float]


def read_profile(path: Path, events: Events) -> Report:
    if len(calls := _calls(events)) < 2:
        raise InputError(f"{path} holds no warm call. Run the session at least three times before end_profiling().")
    warm = calls[min(_COLD_CALLS, len(calls) - 1) :]
    details = {node["name"]: node.get("args", {}) for node in warm[0].nodes}
    read = [tensor for detail in details.values() for tensor in detail.get("input_type_shape", ())]
    providers = Counter(detail.get("provider", _CPU) for detail in details.values())
    provider = max(providers.keys() - {_CPU}, key=providers.__getitem__, default=_CPU)
    report = Report(
        path,
        ONNX_RUNTIME,
        [call.duration / 1000 for call in warm],
        shapes={tuple(shape) for tensor in read for shape in tensor.values()},
        target=provider,
    )
    if warm[0].on_device:
        times = {name: median(call.on_device.get(name, 0) for call in warm) for name in details}
        return replace(report, layers=_layers(times, details))
    if provider != _CPU or not details:
        # There a node's event is the host's time for launching it, or stands for a whole compiled region.
        return replace(report, warnings=[f"{path} has no kernels' times on {provider}, so only its total is kept."])
    return _without_profiler(report, warm, details)


def _calls(events: Events) -> list[_Call]:
    """A `Kernel` event comes after that of the node which launched it, and a call's own event after both."""
    calls, nodes, on_device = [], list[dict[str, Any]](), defaultdict[str, float](float)
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            nodes.append(event | {"dur": finite_time(event["dur"])})
        elif event["cat"] == "Kernel" and nodes:
            on_device[event.get("args", {}).get("parent_name", nodes[-1]["name"])] += finite_time(event["dur"])
        elif event["name"] == "model_run":
            calls.append(_Call(finite_time(event["dur"]), nodes, on_device))
            nodes, on_device = [], defaultdict(float)
    return calls


def _without_profiler(report: Report, calls: list[_Call], details: Mapping[str, Any]) -> Report:
    """A call is its kernels' own times, and what comes before and after them. The kernels share the latter out."""
    if len({tuple(node["name"] for node in call.nodes) for call in calls}) > 1:
        raise InputError(
            f"The calls in {report.path} ran different nodes, or in parallel. Profile one input, in sequential mode."
        )
    if len({str([node.get("args", {}).get("input_type_shape") for node in call.nodes]) for call in calls}) > 1:
        raise InputError(f"The calls in {report.path} had inputs of different sizes. Profile each size on its own.")
    own, bookkeeping = own_microseconds([call.nodes for call in calls])
    calls_ms = []
    for call in calls:
        first, last = call.nodes[0], call.nodes[-1]
        around = call.duration - (last["ts"] + last["dur"] - first["ts"])
        inside = sum(max(node["dur"] - bookkeeping, 0) + 0.5 for node in call.nodes)
        calls_ms.append(min(inside + max(around - 2 * bookkeeping, 0), call.duration) / 1000)
    times, scale = defaultdict[str, float](float), 1000 * median(calls_ms) / sum(own)
    for node, time in zip(calls[0].nodes, own, strict=True):
        times[node["name"]] += time * scale
    return replace(report, calls_ms=calls_ms, layers=_layers(times, details))


def _layers(microseconds: Mapping[str, float], details: Mapping[str, Any]) -> list[ReportedLayer]:
    layers = []
    for event_name, time in microseconds.items():
        name = re.sub(r"^fused |_kernel_time$", "", event_name)
        role = "conversion" if _CONVERSION.fullmatch(name) else "compute"
        multiplies = details[event_name].get("op_name") in _PRODUCTS and not name.endswith(_SCALES)
        layers.append(ReportedLayer([[name]], time / 1000, role, multiplies))
    return layers
