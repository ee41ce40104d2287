"""Reads the JSON of trtexec's --exportProfile, --exportTimes and --exportLayerInfo."""

import re
from collections import Counter
from pathlib import Path
from statistics import median
from typing import Any

from hwprof.importers.reports.base import TENSORRT, Events, Report, ReportedLayer, finite_time

_CONVERSION = re.compile(r"^Reformatting CopyNode|(input|output) reformatter \d+$| copy$")
# Myelin, TensorRT's compiler, takes over whole regions and names only their ends or nothing. So does a Jetson's DLA,
# whose time shows in the copy that waits for it.
_OPAQUE = re.compile(r"\{ForeignNode\[|^__my[el]| (to|from) nvm$| copy finish$")
_MYELIN_NUMBER = re.compile(r"_myl\d+_\d+$")
_SOURCE_NODE = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f\[]|$)")
_PRECISIONS = {"Float": "float32", "Half": "float16", "BFloat16": "bfloat16", "Int8": "int8"}


def read_profile(path: Path, events: Events) -> Report:
    """Reads the layers' times, from --exportProfile."""
    return Report(path, TENSORRT, layers=[_layer(event) for event in events if "name" in event])


def read_times(path: Path, events: Events) -> Report:
    """Reads the calls' times, from --exportTimes."""
    calls_ms = [finite_time(event["latencyMs"]) for event in events]
    # Under --noDataTransfers both copies take no time, and a call is the device's time alone.
    device_only = not any(event.get(copy, True) for event in events for copy in ("h2dMs", "d2hMs"))
    device_ms = median(finite_time(event["computeMs"]) for event in events)
    return Report(path, TENSORRT, calls_ms=calls_ms, device_ms=device_ms, device_only=device_only)


def read_layer_info(path: Path, engine: dict[str, Any]) -> Report:
    """Reads the input sizes, the precision and each layer's nodes, from --exportLayerInfo. It has no times.

    Without --profilingVerbosity=detailed its layers are bare names, and tell nothing.
    """
    layers = [layer for layer in engine["Layers"] if isinstance(layer, dict)]
    written = {tensor["Name"] for layer in layers for tensor in layer.get("Outputs", ())}
    read = {
        tensor["Name"]: tuple(map(int, tensor["Dimensions"])) for layer in layers for tensor in layer.get("Inputs", ())
    }
    bindings = engine.get("Bindings", ())
    inputs = {name: shape for name, shape in read.items() if name in bindings and name not in written}
    fixed_inputs = {name: shape for name, shape in inputs.items() if all(size > 0 for size in shape)}
    precisions = Counter(_PRECISIONS.get(layer["Weights"]["Type"]) for layer in layers if "Weights" in layer)
    precision = max(precisions, key=lambda name: precisions[name], default=None)
    fused_nodes = {}
    for layer in layers:
        if nodes := _SOURCE_NODE.findall(layer.get("Metadata", "")):
            fused_nodes[layer["Name"]] = nodes
    return Report(path, TENSORRT, input_shapes=fixed_inputs, precision=precision, fused_nodes=fused_nodes)


def _layer(event: dict[str, Any]) -> ReportedLayer:
    """Returns the layer of one entry, whose name lists its nodes, as in `a + b || c` or `PWN(a, b)`."""
    name = event["name"]
    if _CONVERSION.search(name):
        role = "conversion"
    elif _OPAQUE.search(name):
        role = "opaque"
    else:
        role = "compute"
    branches = [
        [part.strip() for part in re.split(r"\+|, |PWN\(|\)", branch) if part.strip()]
        for branch in _MYELIN_NUMBER.sub("", name).split(" || ")
    ]
    latency_ms = finite_time(event.get("medianMs", event["averageMs"]))
    return ReportedLayer(branches, latency_ms, role=role, name=name)
