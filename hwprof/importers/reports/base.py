"""What a vendor's report says about one model, whichever tool wrote it."""

from dataclasses import dataclass, field
from math import isfinite
from pathlib import Path
from typing import Any

from hwprof.graph.ops import Shape

OPENVINO, TENSORRT, ONNX_RUNTIME = RUNTIMES = "OpenVINO", "TensorRT", "ONNX Runtime"
Events = list[dict[str, Any]]


@dataclass(frozen=True)
class ReportedLayer:
    """`branches` has the names of the model's nodes: one list, or several where parallel layers were merged.

    `role` is "compute", "conversion", or "opaque" if the runtime does not say which nodes it stands for.
    `multiplies` is set where the report says that it is a convolution or a dense layer. `name` is the runtime's own.
    """

    branches: list[list[str]]
    latency_ms: float
    role: str = "compute"
    multiplies: bool = False
    name: str = ""


@dataclass(frozen=True)
class Report:
    """A report has the times of whole calls, those of layers, both, or neither. `requests` ran at once.

    With `device_only`, its calls leave out transfers. `model` is the file that it names, and `target` the device.
    `input_shapes` are by input name, or under "" for a model's only input.
    `shapes` are those of all the tensors that it says were read.
    `precision` is the one that its layers computed in, and `fused_nodes` has their nodes, by layer name.
    """

    path: Path
    runtime: str
    calls_ms: list[float] = field(default_factory=list)
    layers: list[ReportedLayer] = field(default_factory=list)
    device_ms: float | None = None
    batch: int | None = None
    requests: int | None = None
    model: str | None = None
    shapes: set[tuple[int, ...]] = field(default_factory=set)
    device_only: bool = False
    target: str | None = None
    input_shapes: dict[str, Shape] = field(default_factory=dict)
    precision: str | None = None
    fused_nodes: dict[str, list[str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def finite_time(value: Any) -> float:
    if not isfinite(time := float(value)):
        raise ValueError(f"a time of {value}")
    return time
