"""The latency of a shrunken model: predicted, put right by measurements of networks like it, and measured."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hwprof.graph.graph import Graph
from hwprof.graph.sizes import FileToTime
from hwprof.nas.limits import Limits
from hwprof.nas.tasks.deployment import Deployment, DeviceTimer, Measuring
from hwprof.nas.tasks.shrink.original import Original
from hwprof.nas.tasks.shrink.planning.plan import Form, Plan
from hwprof.predictors.model.latency import LatencyModel
from hwprof.predictors.prediction import Prediction

# The least time for each file of a measurement, and the calls that should fit in it.
_LEAST_MEASURING_S = 1.25
_MEASURED_CALLS = 6


class ShrinkDeployment(Deployment[Plan]):
    """Predicts and measures plans.

    Args:
        latency_model: The device's predictor for floats.
        int8_model: That of the same device for int8, if there is one.
        original: The model to shrink.
        path: Its file.

    Attributes:
        baseline_ms: The original's latency.
        is_relative: Whether the limit is a share of that. Each measurement is then scaled by how the original's time
            beside it compares with `baseline_ms`, which takes out any drift of the device's clock.
        corrections: Measured over predicted time, by the text of the form that was measured. That of "" is the
            original's, and holds for all other forms.
    """

    def __init__(
        self, latency_model: LatencyModel, int8_model: LatencyModel | None, original: Original, path: Path
    ) -> None:
        super().__init__(latency_model)
        self._int8_model = int8_model
        self._original = original
        self._path = path
        self._predicted_ms: dict[Plan, float] = {}
        self.baseline_ms = self.predicted_ms(original.uncut)
        self.is_relative = False
        self.corrections: dict[str, float] = {}

    def predicted_ms(self, plan: Plan) -> float:
        """Returns what the predictor alone says."""
        if plan not in self._predicted_ms:
            self._predicted_ms[plan] = self._model_for(plan.form).latency_ms(self._original.graph(plan))
        return self._predicted_ms[plan]

    def latency_ms(self, candidate: Plan, graph: Graph) -> float:
        return self._correction(candidate.form) * self.predicted_ms(candidate)

    def predict(self, candidate: Plan, graph: Graph, name: str = "") -> Prediction:
        prediction = self._model_for(candidate.form).predict(graph, name)
        correction = self._correction(candidate.form)
        return replace(
            prediction,
            latency_ms=correction * prediction.latency_ms,
            low_ms=correction * prediction.low_ms,
            high_ms=correction * prediction.high_ms,
            disturbed_ms=prediction.disturbed_ms and correction * prediction.disturbed_ms,
            warnings=[] if self.corrections else prediction.warnings,
        )

    def load(self, plan: Plan, limits: Limits) -> float:
        """Returns the largest share that a plan takes of any limit."""
        graph = self._original.graph(plan)
        if limits.gate.safe:
            _, latency_ms = limits.gate.compared_time(self.predict(plan, graph))
        else:
            latency_ms = self.latency_ms(plan, graph)
        return limits.load(latency_ms, graph)

    def measure(self, request: Measuring) -> list[float | str]:
        forms = [Plan.parse(architecture).form for architecture in request.architectures]
        return self.measure_files(request.on_device, request.files, forms)

    def measure_original(self, on_device: DeviceTimer) -> float | str:
        """Returns the original's time, or why there is none."""
        return on_device([self._to_time(self._path, Form())], self._measuring_s(2))[0]

    def measure_files(self, on_device: DeviceTimer, paths: Sequence[Path], forms: Sequence[Form]) -> list[float | str]:
        """Returns the time of each file, or why there is none."""
        files = [self._to_time(path, form) for path, form in zip(paths, forms, strict=True)]
        if not self.is_relative:
            return on_device(files, self._measuring_s(len(files)))
        *outcomes, beside = on_device([*files, self._to_time(self._path, Form())], self._measuring_s(len(files) + 1))
        if isinstance(beside, str):
            return [beside] * len(files)
        return [outcome if isinstance(outcome, str) else outcome * self.baseline_ms / beside for outcome in outcomes]

    def _to_time(self, path: Path, form: Form) -> FileToTime:
        return FileToTime(path, self._original.input_shapes(form), self._original.values)

    def _measuring_s(self, files: int) -> float:
        return files * max(_LEAST_MEASURING_S, _MEASURED_CALLS * self.baseline_ms / 1000)

    def _model_for(self, form: Form) -> LatencyModel:
        return self._int8_model if form.int8 and self._int8_model else self.latency_model

    def _correction(self, form: Form) -> float:
        return self.corrections.get(str(form)) or self.corrections.get("", 1.0)
