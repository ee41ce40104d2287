"""The public `Predictor`, which predicts the latency of users' model files."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from hwprof.data.workdir import PathLike, Workdir, as_paths
from hwprof.errors import InputError
from hwprof.graph.onnx_io.reader import from_onnx
from hwprof.graph.sizes import GivenShapes, GivenValues, as_options
from hwprof.predictors.file import read_predictor
from hwprof.predictors.model.latency import LatencyModel
from hwprof.predictors.prediction import Prediction
from hwprof.predictors.staleness import staleness_warnings
from hwprof.zoo.named import open_named


class Predictor:
    """Predicts latencies on one device, without that device or its table. Get one from `load_predictor`.

    Args:
        latency_model: The fitted model.
        warnings: Warnings about the predictor itself, with which those of every prediction begin.
    """

    def __init__(self, latency_model: LatencyModel, warnings: Sequence[str] = ()) -> None:
        self._latency_model = latency_model
        self._warnings = warnings

    def predict(
        self, model: PathLike, shapes: GivenShapes | None = None, values: GivenValues | None = None
    ) -> Prediction:
        """Predicts the latency of one model.

        Args:
            model: An ONNX file, or the name of a published network, such as "mobilenet-v2".
            shapes: The shapes of inputs that have dynamic axes, by name, such as `{"input": (1, 3, 224, 224)}`, or
                the sizes of those axes by their own names, such as `{"sequence_length": 128}`.
            values: The values of the inputs on which a size or a branch depends, such as `{"rate": 16000}`.

        Returns:
            The latency, with its interval, its kernels and any warnings.

        Raises:
            InputError: If the model cannot be read, if a shape or a value is missing or does not fit, or if the
                model is quantised and the predictor has no int8 rows.
        """
        imported = from_onnx(open_named(Path(model), shapes), shapes, values, allow_tail=True)
        notes = [*self._warnings, *imported.notes]
        options = as_options(shapes or {}, values or {})
        return self._latency_model.predict(imported.graph, str(model), notes, options, imported.tail)

    def predict_many(
        self, models: Iterable[PathLike], shapes: GivenShapes | None = None, values: GivenValues | None = None
    ) -> list[Prediction | InputError]:
        """Predicts the latencies of several models, and goes on past a bad one.

        Args:
            models: Files or names, as for `predict`. A single one counts as a list of one.
            shapes: As for `predict`. They apply to every model.
            values: Likewise.

        Returns:
            For each model in turn, its prediction, or the `InputError` that `predict` would raise.
        """
        results: list[Prediction | InputError] = []
        for model in as_paths(models):
            try:
                results.append(self.predict(model, shapes, values))
            except InputError as error:
                results.append(error)
        return results


def load_predictor(device: PathLike | None = None, *, workdir: PathLike | None = None) -> Predictor:
    """Loads a predictor.

    Args:
        device: A predictor file, a starter's name, or the name or device kind of a fitted profile in the work folder.
            It may be left out if the folder has only one profile.
        workdir: The work folder. The default is $HWPROF_WORKDIR, or else "hwprof-work".

    Returns:
        The predictor. If it is older than its table, or for another version of the runtime, each prediction warns.

    Raises:
        InputError: If `device` means no predictor or several, or if the file is damaged or from a newer hwprof.
    """
    folder = Workdir(workdir)
    path = folder.choose_predictor(device)
    parameters = read_predictor(path)
    return Predictor(LatencyModel(parameters), staleness_warnings(parameters, path, folder))
