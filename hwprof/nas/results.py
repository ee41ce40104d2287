"""What a search returns."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Network:
    """`latency_ms` is predicted. `accuracy` is one less the refined D1 on the held-out frames, as a fraction.

    `details` has `d1_raw`, and `refinement_ms`, the time that refining a held-out frame took on this machine.
    """

    architecture: str
    accuracy: float
    latency_ms: float
    macs: int
    parameters: int
    onnx: str
    measured_ms: float | None
    details: dict[str, float]


@dataclass(frozen=True)
class SearchResult:
    """`best` has the lowest `energy`, and is None if nothing met the limit. `front` is fastest first.

    Both are from among the `finalists`, or from all candidates if there was no time to retrain any.
    `evaluations` counts the candidates, and `resumed` the trainings that were in the journal already.
    `source` is that of the rows behind the predictor. `unsupported` counts what the device's compiler refused.
    """

    device: str
    source: str
    frame: tuple[int, int]
    held_out: list[str]
    energy: str
    refine: str
    over_limit: int = 0
    unsupported: int = 0
    evaluations: int = 0
    resumed: int = 0
    best: Network | None = None
    front: list[Network] = field(default_factory=list)
    finalists: list[Network] = field(default_factory=list)
    run: str | None = None
    folder: str | None = None
    plots: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
