"""What a search returns."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Network:
    """`latency_ms` is predicted. `accuracy` is a fraction, on held-out data; for stereo it is one less the refined D1.

    `spread` is the standard deviation of the accuracy over seeds, for a network that was trained with several.
    A stereo network's `details` has `d1_raw`, and `refinement_ms`, the time that refining a frame took on this machine.
    """

    architecture: str
    accuracy: float
    latency_ms: float
    macs: int
    parameters: int
    onnx: str
    measured_ms: float | None
    details: dict[str, float]
    spread: float | None = None


@dataclass(frozen=True)
class Addition:
    """`element` is written as position=choice. The rest describes the network that it made, as a candidate."""

    element: str
    architecture: str
    accuracy: float
    gain: float
    latency_ms: float


@dataclass(frozen=True)
class GreedyRun:
    """It is `complete` if nothing else would fit."""

    ratio: str
    complete: bool
    additions: list[Addition]


@dataclass(frozen=True)
class SearchResult:
    """`best` has the lowest `energy` within the limits, as measured where it could be. It is None if nothing is.

    It and `front`, which is fastest first, are from among the `finalists` and a retrained `start`, or from all
    candidates if none was trained again. If all of the former are over the limit, `best` is a candidate.
    `evaluations` counts the candidates, and `resumed` the trainings that were in the journal already.
    `unsupported` counts what the device's compiler refused, and `failed` what could not be scored.
    `source` is that of the rows behind the predictor. Greedy strategies give their `start` and their `runs`.
    """

    space: str
    strategy: str
    device: str
    source: str
    energy: str
    frame: tuple[int, int] | None = None
    held_out: list[str] = field(default_factory=list)
    refine: str | None = None
    over_limit: int = 0
    unsupported: int = 0
    failed: int = 0
    evaluations: int = 0
    resumed: int = 0
    best: Network | None = None
    front: list[Network] = field(default_factory=list)
    finalists: list[Network] = field(default_factory=list)
    start: Network | None = None
    runs: list[GreedyRun] = field(default_factory=list)
    run: str | None = None
    folder: str | None = None
    plots: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def shown(self) -> list[Network]:
        """The networks that a table of the result lists."""
        retrained = [*self.finalists, *filter(None, [self.start])] if self.finalists else self.front
        return [*retrained, self.best] if self.best and self.best not in retrained else retrained
