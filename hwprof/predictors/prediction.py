"""What a predictor answers."""

from dataclasses import dataclass, field

from hwprof.graph.ops import Shape


@dataclass(frozen=True)
class KernelLatency:
    """`share` is a fraction of the call. `bound` is "compute" or "memory": which of the two alone would take longer.

    On a GPU, `latency_ms` includes any wait for the host to launch the kernel. If that is most of it,
    `bound` is "launch".
    """

    nodes: list[str]
    op: str
    latency_ms: float
    share: float
    bound: str


@dataclass(frozen=True)
class Doubt:
    """A part of a prediction that the table does not cover, for `reason`. `part` tells it from other parts.

    It could take up to `factor` times `latency_ms`, or as much less. None means that there is no bound.
    """

    op: str
    part: str
    reason: str
    latency_ms: float
    factor: float | None


@dataclass(frozen=True)
class Prediction:
    """`kernels`, costliest first, and `overhead_ms` add up to `latency_ms`. `source` is that of the rows behind it.

    `latency_ms` is the time while nothing else disturbs the device. If it was also seen to run slower for long spells,
    `disturbed_ms` is the time in that state, and `disturbed_share` its part of the time. If the load itself brings that
    state on, as throttling does, `sustained_ms` has that time too.
    `parameters` leaves out batch norm's running statistics.
    `about` has a starter predictor's origin, credit, error and coverage.
    `priced_as_int8` is set for a float model on an int8 profile.
    """

    model: str
    device: str
    shape: dict[str, Shape]
    source: str
    latency_ms: float
    low_ms: float
    high_ms: float
    overhead_ms: float
    kernels: list[KernelLatency]
    macs: int
    parameters: int
    unknown_operators: list[str]
    warnings: list[str]
    about: dict[str, str] = field(default_factory=dict)
    disturbed_ms: float | None = None
    disturbed_share: float = 0.0
    sustained_ms: float | None = None
    doubts: list[Doubt] = field(default_factory=list)
    priced_as_int8: bool = False
