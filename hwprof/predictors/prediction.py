"""What a predictor answers: a latency with its interval, its kernels, and its doubtful parts."""

import html
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from hwprof.data.results import data_frame, format_shapes
from hwprof.graph.ops import Shape

# The kernels and the changes that a notebook shows.
_NOTEBOOK_ROWS = 5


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
        operator: Its main operator, such as "Conv".
        module: The source model's module that this operator is in, such as "layer2.0.conv1", if the file tells.
        macs: Its multiply-accumulate operations.
        input_shape: The shape of that operator's first input.
        output_shape: The shape of the kernel's result.
        position: Its place in running order.
        signature: Is equal for kernels that do the same work, whatever their names.
    """

    nodes: list[str]
    op: str
    latency_ms: float
    share: float
    bound: str
    operator: str
    module: str
    macs: int
    input_shape: Shape
    output_shape: Shape
    position: int
    signature: str


@dataclass(frozen=True)
class Total:
    """The sum of the `count` kernels of one operator or module. `share` is a fraction of the whole call."""

    name: str
    latency_ms: float
    share: float
    count: int
    macs: int


@dataclass(frozen=True)
class Change:
    """One way in which a model differs from its baseline.

    Attributes:
        nodes: The kernel's nodes in the model's file, or in the baseline's if it was removed.
        change: "added", "removed" or "changed". It is "other" for the rest of the difference, which has no nodes.
        delta_ms: The time that it adds, which is negative if it saves time.
        before: The baseline's kernel, if it has one.
        after: The model's.
    """

    nodes: list[str]
    change: str
    delta_ms: float
    before: KernelLatency | None = None
    after: KernelLatency | None = None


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


@dataclass(frozen=True, repr=False)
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
        memory_bytes: Its weights, and the most activations that are live at one time. A runtime needs more.
        weight_bytes: The weights' part of that.
        high_memory_bytes: The most that a runtime is expected to need, with which a gate compares its limit.
        operators: The kernels' total for each main operator, costliest first.
        modules: Their totals for modules that do not overlap, costliest first. Empty if the file names no modules.
        batch: The number of items in a call, if the file shows it.
        item_ms: The latency divided by that.
        axes: The size of each axis that is swept.
        passed: With a limit, whether it meets them all.
        verdict: With a limit, "pass", "fail", or "unsure" if only its worst case fails.
        problems: With a limit, the reasons why it does not pass.
        baseline: With a baseline, that model's name.
        baseline_ms: Its latency.
        slowdown: The fraction by which this model is slower.
        changes: What differs from it, which adds up to the difference of the latencies.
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
    memory_bytes: int = 0
    weight_bytes: int = 0
    high_memory_bytes: int = 0
    operators: list[Total] = field(default_factory=list)
    modules: list[Total] = field(default_factory=list)
    batch: int | None = None
    item_ms: float | None = None
    axes: dict[str, int] = field(default_factory=dict)
    passed: bool | None = None
    verdict: str | None = None
    problems: list[str] | None = None
    baseline: str | None = None
    baseline_ms: float | None = None
    slowdown: float | None = None
    changes: list[Change] | None = None

    def row(self) -> dict[str, Any]:
        """Returns its cells in a table of several predictions."""
        numbers = ("latency_ms", "low_ms", "high_ms", "disturbed_ms", "batch", "item_ms", "memory_bytes", "macs")
        others = ("parameters", "source", "baseline_ms", "slowdown", "passed", "verdict")
        return {name: getattr(self, name) for name in (*numbers, *others)} | {
            "shape": format_shapes(self.shape),
            "problems": "; ".join(self.problems or ()),
            "warnings": " ".join(self.warnings),
        }

    def to_pandas(self) -> Any:
        """Returns a DataFrame with a row for each kernel, costliest first."""
        return data_frame([one.name for one in fields(KernelLatency)], map(asdict, self.kernels))

    def __repr__(self) -> str:
        from hwprof.predictors.tables import headline

        return f"<Prediction {headline(self)}>"

    def _repr_html_(self) -> str:
        from hwprof.predictors.tables import prediction_summary

        parts = [*prediction_summary(self, _NOTEBOOK_ROWS), *(f"Warning: {warning}" for warning in self.warnings)]
        return "".join(f"<p>{html.escape(part)}</p>" if isinstance(part, str) else part.html() for part in parts)
