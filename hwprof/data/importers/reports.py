"""What a vendor's report says about one model, whichever tool wrote it."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class ReportedLayer:
    """`branches` has the names of the model's nodes: one list, or several where parallel layers were merged.

    `role` is "compute", "conversion", or "opaque" if the runtime does not say which nodes it stands for.
    """

    branches: list[list[str]]
    latency_ms: float
    role: str = "compute"


@dataclass(frozen=True)
class Report:
    """A report has the times of whole calls, those of layers, or both. `requests` ran at once."""

    path: Path
    calls_ms: list[float] = field(default_factory=list)
    layers: list[ReportedLayer] = field(default_factory=list)
    device_ms: float | None = None
    batch: int | None = None
    requests: int | None = None
