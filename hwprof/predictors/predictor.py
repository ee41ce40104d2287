"""`predict`: the latency of users' own files."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from hwprof.data.workdir import PathLike, Workdir, as_paths
from hwprof.errors import InputError
from hwprof.graph.onnx_io.reader import from_onnx
from hwprof.graph.ops import Shape
from hwprof.predictors.file import read_predictor
from hwprof.predictors.model.latency import LatencyModel
from hwprof.predictors.prediction import Prediction
from hwprof.predictors.staleness import staleness_warnings
from hwprof.zoo.named import open_named


class Predictor:
    """Made by `load_predictor`."""

    def __init__(self, latency_model: LatencyModel, warnings: Sequence[str] = ()) -> None:
        self._pricer, self._warnings = latency_model, warnings

    def predict(self, model: PathLike, shapes: Mapping[str, Shape] | None = None) -> Prediction:
        """Predicts the latency of an ONNX file, or of a named network. `shapes` sets the sizes of inputs, by name."""
        imported = from_onnx(open_named(Path(model), shapes), shapes)
        return self._pricer.predict(imported.graph, str(model), [*self._warnings, *imported.notes], shapes)

    def predict_many(
        self, models: Iterable[PathLike], shapes: Mapping[str, Shape] | None = None
    ) -> list[Prediction | InputError]:
        """As `predict`, but a bad file gives its error in place of a prediction."""
        results: list[Prediction | InputError] = []
        for model in as_paths(models):
            try:
                results.append(self.predict(model, shapes))
            except InputError as error:
                results.append(error)
        return results


def load_predictor(device: PathLike | None = None, *, workdir: PathLike | None = None) -> Predictor:
    """Loads a predictor file, or the predictor of a profile in the work folder."""
    folder = Workdir(workdir)
    parameters = read_predictor(path := folder.choose_predictor(device))
    return Predictor(LatencyModel(parameters), staleness_warnings(parameters, path, folder))
