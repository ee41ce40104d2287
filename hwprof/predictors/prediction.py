"""What a predictor answers: a latency with its interval, its kernels, and its doubtful parts."""

from dataclasses import dataclass, field

from hwprof.graph.ops import Shape


@dataclass(frozen=True)
class KernelLatency:
    """One kernel's part of a predicted latency.

    Attributes:
        nodes: The names, in the model's file, of the nodes that run as this kernel.
        op: Their operators, such as "Conv+Relu".
        latency_ms: Its time. On a GPU, this includes any wait for the host to launch it.
        share: That time as a fraction of the whole call.
        bound: "compute" or "memory": which of the two alone would take longer. It is "launch" if most of the time is
            the wait for the host.
    """

    nodes: list[str]
    op: str
    latency_ms: float
    share: float
    bound: str


@dataclass(frozen=True)
class Doubt:
    """A part of a prediction that the table does not cover, and how far off it could be.

    Attributes:
        op: The operator of the kernel in doubt. It is empty if the doubt is about the network as a whole.
        part: A description that tells this part from others, by which it is matched with the same part of a baseline.
        reason: What is not covered, such as "sizes beyond the table".
        latency_ms: The time that is predicted for the part.
        factor: The part could take up to this many times `latency_ms`, or as much less. None if there is no bound.
        left_out: Whether the prediction leaves the part out, as it does a detector's tail.
    """

    op: str
    part: str
    reason: str
    latency_ms: float
    factor: float | None
    left_out: bool = False


@dataclass(frozen=True)
class Prediction:
    """The predicted latency of one model on one device.

    Attributes:
        model: The model's path or name, as it was given.
        device: The name of the predictor's profile.
        shape: The shape of each input, by name.
        source: Where the rows behind the predictor came from: "measured", "imported", "cosim", "synthesis" or
            "estimate". Of several, it is the least direct.
        latency_ms: The median time of one warm call on the whole batch, while nothing else disturbs the device.
        low_ms: The bottom of the 90% interval for `latency_ms`.
        high_ms: The top of that interval.
        overhead_ms: The time of the call itself, and of converting inputs and outputs.
        kernels: The kernels, costliest first. With `overhead_ms`, they add up to `latency_ms`.
        macs: The model's multiply-accumulate operations.
        parameters: The number of its weights, without batch norm's running statistics.
        unknown_operators: The operators for which the table has no rows.
        warnings: Sentences for the user, about the model, the predictor and what it does not cover.
        about: A starter predictor's origin, credit, error and coverage. Empty for other predictors.
        disturbed_ms: The time in the device's slow state, if it was seen to run slower for long spells.
        disturbed_share: The fraction of the time that the device spent in that state.
        sustained_ms: The same as `disturbed_ms` if the load itself brings that state on, as throttling does.
        doubts: The parts that the table does not cover. A gate counts each at its worst.
        priced_as_int8: Whether this is a float model on an int8 profile, which is predicted as if it were quantised.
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
