"""Reads the JSON of `trtexec --exportProfile` and `--exportTimes`, and of ONNX Runtime's profiler."""

import json
import re
from collections import defaultdict
from math import isfinite
from pathlib import Path
from statistics import median
from typing import Any

from hwprof.data.importers.reports import ONNX_RUNTIME, TENSORRT, Report, ReportedLayer
from hwprof.data.importers.sheet import open_text
from hwprof.errors import InputError

Events = list[dict[str, Any]]

_TRT_CONVERSION = re.compile(r"^Reformatting CopyNode|(input|output) reformatter \d+$| copy$")
# TensorRT's Myelin compiler takes over whole regions, and names only their ends or nothing.
_TRT_OPAQUE = re.compile(r"\{ForeignNode\[|^__my[el]|_myl\d")
_ORT_CONVERSION = re.compile(r"(ReorderInput|ReorderOutput|Transpose|Memcpy)(_token_\d+)?")
_ORT_PRODUCTS = ("Conv", "FusedConv", "Gemm", "FusedGemm")
# In its blocked layout, it runs batch norms and scales as convolutions.
_ORT_SCALES = ("_bn_nchwc", "_mul_nchwc")
# The first two calls allocate memory.
_ORT_COLD_CALLS = 2


def read_json_profile(path: Path) -> Report:
    try:
        with open_text(path) as file:
            events = json.load(file)
        keys = {key for event in events for key in event}
        if {"cat", "dur"} <= keys:
            return _onnx_runtime(path, events)
        if "averageMs" in keys:
            return Report(path, TENSORRT, layers=[_trt_layer(event) for event in events if "name" in event])
        if "latencyMs" in keys:
            device_ms = median(_time(event["computeMs"]) for event in events)
            return Report(path, TENSORRT, [_time(event["latencyMs"]) for event in events], device_ms=device_ms)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: The JSON is damaged or cut short. Copy it again.") from error
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{path} is a damaged profile ({error!r}). Write it again.") from error
    raise InputError(f"{path} is no profile of trtexec or ONNX Runtime. `hwprof import --help` lists what is read.")


def _time(value: Any) -> float:
    if not isfinite(time := float(value)):
        raise ValueError(f"a time of {value}")
    return time


def _trt_layer(event: dict[str, Any]) -> ReportedLayer:
    name = event["name"]
    role = "conversion" if _TRT_CONVERSION.search(name) else "opaque" if _TRT_OPAQUE.search(name) else "compute"
    branches = [
        [part.strip() for part in re.split(r" \+ |, |PWN\(|\)", branch) if part.strip()]
        for branch in name.split(" || ")
    ]
    return ReportedLayer(branches, _time(event.get("medianMs", event["averageMs"])), role)


def _onnx_runtime(path: Path, events: Events) -> Report:
    """The time between kernels is the runtime's own, so the kernels share out the whole call."""
    calls: list[tuple[float, dict[str, float]]] = []
    kernels: dict[str, float] = defaultdict(float)
    details: dict[str, dict[str, Any]] = {}
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            name = re.sub(r"^fused |_kernel_time$", "", event["name"])
            # Times are cut to whole microseconds, so each is half of one short.
            kernels[name] += _time(event["dur"]) + 0.5
            details[name] = event.get("args", {})
        elif event["name"] == "model_run":
            calls.append((_time(event["dur"]) / 1000, kernels))
            kernels = defaultdict(float)
    if len(calls) < 2:
        raise InputError(f"{path} holds no warm call. Run the session at least three times before end_profiling().")
    warm = calls[min(_ORT_COLD_CALLS, len(calls) - 1) :]
    calls_ms = [call_ms for call_ms, _ in warm]
    typical = {name: median(times.get(name, 0) for _, times in warm) for name in warm[0][1]}
    scale = median(calls_ms) / (sum(typical.values()) or 1)
    layers = [
        ReportedLayer(
            [[name]],
            time * scale,
            "conversion" if _ORT_CONVERSION.fullmatch(name) else "compute",
            details[name].get("op_name") in _ORT_PRODUCTS and not name.endswith(_ORT_SCALES),
        )
        for name, time in typical.items()
    ]
    read = [tensor for detail in details.values() for tensor in detail.get("input_type_shape", ())]
    return Report(path, ONNX_RUNTIME, calls_ms, layers, shapes={tuple(s) for tensor in read for s in tensor.values()})
