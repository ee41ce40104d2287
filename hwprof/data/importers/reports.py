"""What a vendor's report says about one model, whichever tool wrote it."""

from dataclasses import dataclass, field
from pathlib import Path

OPENVINO, TENSORRT, ONNX_RUNTIME = RUNTIMES = "OpenVINO", "TensorRT", "ONNX Runtime"


@dataclass(frozen=True)
class ReportedLayer:
    """`branches` has the names of the model's nodes: one list, or several where parallel layers were merged.

    `role` is "compute", "conversion", or "opaque" if the runtime does not say which nodes it stands for.
    `multiplies` is set where the report says that it is a convolution or a dense layer.
    """

    branches: list[list[str]]
    latency_ms: float
    role: str = "compute"
    multiplies: bool = False


@dataclass(frozen=True)
class Report:
    """A report has the times of whole calls, those of layers, or both. `requests` ran at once.

    `model` is the file that it names, and `shapes` are those of all the tensors that it says were read.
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
