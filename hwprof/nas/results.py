"""What a search returns."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Network:
    """`latency_ms` is predicted. `accuracy` is one less the raw D1 on the held-out frames, as a fraction."""

    architecture: str
    accuracy: float
    latency_ms: float
    macs: int
    parameters: int
    onnx: str


@dataclass(frozen=True)
class SearchResult:
    """`best` has the lowest latency over accuracy, and is None if nothing met the limit. `front` is fastest first.

    `source` is that of the rows behind the predictor. `unsupported` counts what the device's compiler refused.
    """

    device: str
    source: str
    frame: tuple[int, int]
    held_out: list[str]
    over_limit: int
    unsupported: int = 0
    evaluations: int = 0
    best: Network | None = None
    front: list[Network] = field(default_factory=list)
    folder: str | None = None
    plot: str | None = None
    picture: str | None = None
    warnings: list[str] = field(default_factory=list)
