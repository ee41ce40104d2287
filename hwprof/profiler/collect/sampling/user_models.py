"""`collect --like`: a user's model as it is, at other sizes of its dynamic axes, and rescaled."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from random import Random

import onnx

from hwprof.data.records import Record
from hwprof.data.workdir import PathLike, as_paths
from hwprof.errors import InputError
from hwprof.graph import ops
from hwprof.graph.loader import open_model
from hwprof.graph.onnx_io.inputs import settle_inputs
from hwprof.graph.onnx_io.reader import from_onnx
from hwprof.graph.ops import Shape
from hwprof.graph.rescale import rescale
from hwprof.profiler.collect.sampling.draws import batch_size, log_uniform
from hwprof.profiler.collect.sampling.subject import Subject

FAMILY = "like"
_UNCHANGED_SHARE = 0.15
# Random weights for more would take longer to write than the variation is worth.
_MOST_RESCALED_PARAMETERS = 70_000_000


class LikeModel:
    def __init__(self, path: Path, shapes: Mapping[str, Shape]) -> None:
        self._path, self._model = path, open_model(path)
        declared = {value.name: value.type.tensor_type.shape.dim for value in self._model.graph.input}
        try:
            self.original = self._as_file({name: shape for name, shape in shapes.items() if name in declared})
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        self._dynamic = {t.name: [dim.dim_value <= 0 for dim in declared[t.name]] for t in self.original.inputs}

    def check_precision(self, precision: str) -> None:
        """The rows must be of the profile's precision, whatever the file's is."""
        graph = self.original.record.graph
        if any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in self._model.graph.initializer):
            raise InputError(
                f"{self._path} has float16 weights. Give --like its float32 export, which is priced the same."
            )
        if (
            precision == "int8"
            and not graph.runs_in_int8
            and any(isinstance(node.op, ops.Opaque) for node in graph.nodes)
        ):
            raise InputError(f"hwprof cannot quantise {self._path} for an int8 profile. Give --like a quantised file.")

    def draw(self, rng: Random) -> Subject:
        if rng.random() < _UNCHANGED_SHARE:
            return self.original
        graph, batch, step = self.original.record.graph, batch_size(rng), rng.choice((1, 8, 32))

        def scaled(size: int, factor: float) -> int:
            return max(round(size * factor / step), 1) * step

        if any(any(axes[1:]) for axes in self._dynamic.values()):
            # One factor for all, since axes that are free in the file are often tied in the model.
            reach = 6 ** (1 / max(sum(axes[1:]) for axes in self._dynamic.values()))
            factor = log_uniform(rng, 1 / reach, reach)
            shapes = {
                tensor.name: tuple(
                    size if not free else scaled(size, factor) if axis else size * batch
                    for axis, (size, free) in enumerate(zip(tensor.shape, self._dynamic[tensor.name], strict=False))
                )
                or tensor.shape
                for tensor in self.original.inputs
            }
            with suppress(InputError):  # The model may not fit this size.
                return self._as_file(shapes)
        factor, width = log_uniform(rng, 0.5, 1.4), rng.choice((1, 1, 0.5, 0.75, 1.25, 1.5))
        variation = rescale(graph, batch, lambda size: scaled(size, factor), width)
        if variation.macs and variation.parameters <= _MOST_RESCALED_PARAMETERS:
            return Subject(Record(variation, FAMILY, lone=False))
        return self.original

    def _as_file(self, shapes: Mapping[str, Shape]) -> Subject:
        imported = from_onnx(self._model, shapes)
        if not imported.graph.nodes:
            raise InputError("It computes nothing. Name another model.")
        inputs = settle_inputs(self._model, shapes)[0]
        return Subject(Record(imported.graph, FAMILY, lone=False), self._path, inputs, imported.makers)


def read_like_models(paths: Iterable[PathLike], shapes: Mapping[str, Shape]) -> list[LikeModel]:
    """Each of `shapes` applies to the models that have an input of that name."""
    likes = [LikeModel(Path(path), shapes) for path in as_paths(paths)]
    if unused := shapes.keys() - {tensor.name for like in likes for tensor in like.original.inputs}:
        raise InputError(f"--shape names {min(unused)!r}, which is no input of a --like model. Check the name.")
    return likes
