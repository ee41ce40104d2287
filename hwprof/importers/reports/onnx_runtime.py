"""Reads the JSON of ONNX Runtime's profiler."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from hwprof.errors import InputError
from hwprof.importers.reports.base import ONNX_RUNTIME, Events, Report, ReportedLayer, finite_time
from hwprof.workers.ort_events import (
    COLD_CALLS,
    TRUNCATION_US,
    ProfiledCall,
    node_name,
    own_microseconds,
    profiled_calls,
)

_CPU = "CPUExecutionProvider"
_CONVERSION = re.compile(r"(ReorderInput|ReorderOutput|Transpose|Memcpy)(_token_\d+)?")
_MULTIPLYING_OPS = ("Conv", "FusedConv", "Gemm", "FusedGemm")
# In its blocked layout, ONNX Runtime runs batch norms and scales as convolutions.
_SCALE_ENDINGS = ("_bn_nchwc", "_mul_nchwc")


def read_profile(path: Path, events: Events) -> Report:
    """Returns the warm calls of a profile, and its layers if it has their true times."""
    calls = profiled_calls(events, read_time=finite_time)
    if len(calls) < 2:
        raise InputError(f"{path} holds no warm call. Run the session at least three times before end_profiling().")
    warm = calls[min(COLD_CALLS, len(calls) - 1) :]
    details = {node["name"]: node.get("args", {}) for node in warm[0].nodes}
    tensors_read = [tensor for detail in details.values() for tensor in detail.get("input_type_shape", ())]
    providers = Counter(detail.get("provider", _CPU) for detail in details.values())
    provider = max(providers.keys() - {_CPU}, key=lambda name: providers[name], default=_CPU)
    report = Report(
        path,
        ONNX_RUNTIME,
        calls_ms=[call.duration_us / 1000 for call in warm],
        shapes={tuple(shape) for tensor in tensors_read for shape in tensor.values()},
        target=provider,
    )
    if warm[0].on_device_us:
        times_us = {name: median(call.on_device_us.get(name, 0) for call in warm) for name in details}
        return replace(report, layers=_layers(times_us, details))
    if provider != _CPU or not details:
        # There a node's event is the host's time for launching it, or stands for a whole compiled region.
        return replace(report, warnings=[f"{path} has no kernels' times on {provider}, so only its total is kept."])
    return _without_profiler(report, warm, details)


def _require_equal_calls(calls: list[ProfiledCall], path: Path) -> None:
    if len({tuple(node["name"] for node in call.nodes) for call in calls}) > 1:
        raise InputError(
            f"The calls in {path} ran different nodes, or in parallel. Profile one input, in sequential mode."
        )
    if len({str([node.get("args", {}).get("input_type_shape") for node in call.nodes]) for call in calls}) > 1:
        raise InputError(f"The calls in {path} had inputs of different sizes. Profile each size on its own.")


def _without_profiler(report: Report, calls: list[ProfiledCall], details: Mapping[str, Any]) -> Report:
    """Returns the report with the profiler's time taken out of its calls and layers.

    A call is then its kernels' times, plus what comes before and after them. The layers share the latter out.
    """
    _require_equal_calls(calls, report.path)
    kernels_us, bookkeeping_us = own_microseconds([call.nodes for call in calls])
    calls_ms = []
    for call in calls:
        first = call.nodes[0]
        last = call.nodes[-1]
        around_us = call.duration_us - (last["ts"] + last["dur"] - first["ts"])
        inside_us = sum(max(node["dur"] - bookkeeping_us, 0) + TRUNCATION_US for node in call.nodes)
        calls_ms.append(min(inside_us + max(around_us - 2 * bookkeeping_us, 0), call.duration_us) / 1000)
    scale = 1000 * median(calls_ms) / sum(kernels_us)
    times_us: dict[str, float] = defaultdict(float)
    for node, time_us in zip(calls[0].nodes, kernels_us, strict=True):
        times_us[node["name"]] += time_us * scale
    return replace(report, calls_ms=calls_ms, layers=_layers(times_us, details))


def _layers(times_us: Mapping[str, float], details: Mapping[str, Any]) -> list[ReportedLayer]:
    """Returns a layer for each node's event. Both mappings are by the event's name, and `details` has its `args`."""
    layers = []
    for event_name, time_us in times_us.items():
        name = node_name(event_name)
        role = "conversion" if _CONVERSION.fullmatch(name) else "compute"
        multiplies = details[event_name].get("op_name") in _MULTIPLYING_OPS and not name.endswith(_SCALE_ENDINGS)
        layers.append(ReportedLayer([[name]], latency_ms=time_us / 1000, role=role, multiplies=multiplies))
    return layers
