"""What `shrink` returns. The fields' names are also the keys of `--json`."""

from dataclasses import dataclass, field

from hwprof.graph.ops import Shape


@dataclass(frozen=True)
class LayerChange:
    """A layer that was cut. `before` and `after` are its input and output channels; `after` is None if it is gone."""

    layer: str
    before: tuple[int, int]
    after: tuple[int, int] | None


@dataclass(frozen=True)
class FrontModel:
    """A model that no other beats in both latency and agreement. Its fields are as in `ShrinkResult`."""

    onnx: str
    latency_ms: float
    measured_ms: float | None
    agreement: float


@dataclass(frozen=True, kw_only=True)
class ShrinkResult:
    """What `shrink` found. If there is a `problem`, the figures are those of the best model that it turned down.

    Attributes:
        onnx: The file that was written, or None if there is a `problem`.
        problem: Why no model meets the limits well enough, or None if one does.
        device: The name of the predictor's profile.
        source: Where the rows behind the predictor came from, such as `measured` or `imported`.
        limit_ms: The latency limit.
        baseline_ms: The original's latency.
        baseline_measured: Whether that was measured. If not, it is predicted.
        latency_ms: The new model's predicted latency, corrected by any measurements of networks like it.
        uncorrected_ms: Its predicted latency without that correction, which is what `predict` gives.
        measured_ms: Its measured latency, or None if the device is not here.
        agreement: The share of the variance of the original's outputs that it reproduces, on the held-out inputs.
        same_class: For a model that gives one list of scores, the share of those inputs with the same top score.
        accuracy: With labels, the share of them that it classifies rightly.
        baseline_accuracy: The same for the original.
        held_out: How many calls of the model these figures are from.
        shape: The shape of each of its inputs.
        baseline_shape: The same for the original.
        int8: Whether it is quantised.
        macs: Its multiply-adds.
        baseline_macs: The original's.
        parameters: Its learned parameters.
        baseline_parameters: The original's.
        distilled_updates: The batches that it was distilled on. It is 0 if it was only repaired.
        changes: The layers that were cut or left out, in running order.
        front: The Pareto front of agreement and latency, fastest first. Only the winner is fully repaired.
        run: The name by which the search can be resumed, or None if there was none.
        folder: The folder with its journal, models and plots.
        plots: The path of each plot, by its name.
        warnings: What the user should know before trusting the result.
    """

    onnx: str | None = None
    problem: str | None = None
    device: str
    source: str
    limit_ms: float
    baseline_ms: float
    baseline_measured: bool
    latency_ms: float | None = None
    uncorrected_ms: float | None = None
    measured_ms: float | None = None
    agreement: float | None = None
    same_class: float | None = None
    accuracy: float | None = None
    baseline_accuracy: float | None = None
    held_out: int = 0
    shape: dict[str, Shape]
    baseline_shape: dict[str, Shape]
    int8: bool = False
    macs: int | None = None
    baseline_macs: int
    parameters: int | None = None
    baseline_parameters: int
    distilled_updates: int = 0
    changes: list[LayerChange] = field(default_factory=list)
    front: list[FrontModel] = field(default_factory=list)
    run: str | None = None
    folder: str | None = None
    plots: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
