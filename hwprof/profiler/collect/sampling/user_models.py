"""`collect --like`: a user's model as it is, at other sizes of its dynamic axes, and rescaled."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from random import Random

import onnx

from hwprof.data.records import Record
from hwprof.data.workdir import PathLike, as_paths
from hwprof.errors import InputError
from hwprof.graph.loader import open_model
from hwprof.graph.onnx_io.inputs import applying_to, declared_inputs, require_all_used, settle_inputs
from hwprof.graph.onnx_io.reader import from_onnx
from hwprof.graph.onnx_io.writer import can_write
from hwprof.graph.ops import Shape
from hwprof.graph.rescale import rescale
from hwprof.graph.sizes import GivenShapes, GivenValues
from hwprof.profiler.collect.sampling.draws import batch_size, log_uniform, nearest_multiple
from hwprof.profiler.collect.sampling.sampled_graph import SampledGraph

# The family under which the table stores users' models and their variations.
FAMILY = "like"
_UNCHANGED_SHARE = 0.15
# Dynamic axes make a sample up to this many times larger or smaller.
_LARGEST_SIZE_RATIO = 6
# Random weights for more would take longer to write than the variation is worth.
_MOST_RESCALED_PARAMETERS = 70_000_000


class UserModelSampler:
    """A user's model, from which it draws variations to time.

    Attributes:
        original: The file as it is, with those of the given shapes and values that are for it.
        used: The names of those.
    """

    def __init__(self, path: Path, shapes: GivenShapes, values: GivenValues) -> None:
        self._path = path
        self._model = open_model(path)
        shapes = applying_to(self._model, shapes)
        self._values = applying_to(self._model, values)
        self.used = {*shapes, *self._values}
        try:
            self.original = self._file_at(shapes)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        # For each input, whether each of its axes is dynamic.
        self._dynamic_axes = {
            name: [dim.dim_value <= 0 for dim in tensor_type.shape.dim]
            for name, tensor_type in declared_inputs(self._model).items()
        }

    def check_precision(self, precision: str) -> None:
        """Raises `InputError` unless the model can give rows of the profile's precision, whatever the file's is."""
        if any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in self._model.graph.initializer):
            raise InputError(
                f"{self._path} has float16 weights. Give --like its float32 export, which gets the same prediction."
            )
        graph = self.original.record.graph
        needs_quantising = precision == "int8" and not graph.runs_in_int8
        if needs_quantising and not all(can_write(node.op) for node in graph.nodes):
            raise InputError(f"hwprof cannot quantise {self._path} for an int8 profile. Give --like a quantised file.")

    def draw(self, rng: Random) -> SampledGraph:
        """Returns the model unchanged, or else its file at other sizes if it can be, or else its graph rescaled."""
        if rng.random() < _UNCHANGED_SHARE:
            return self.original
        batch = batch_size(rng)
        step = rng.choice((1, 8, 32))
        most_dynamic_axes = max((sum(axes[1:]) for axes in self._dynamic_axes.values()), default=0)
        if most_dynamic_axes:
            # One factor for all, since axes that are free in the file are often tied in the model.
            largest_factor = _LARGEST_SIZE_RATIO ** (1 / most_dynamic_axes)
            factor = log_uniform(rng, 1 / largest_factor, largest_factor)
            with suppress(InputError):  # The model may not fit this size.
                return self._file_at(self._scaled_shapes(batch, factor, step))
        return self._rescaled(rng, batch, step)

    def _scaled_shapes(self, batch: int, factor: float, step: int) -> dict[str, Shape]:
        """Multiplies a dynamic first axis by `batch`, and other dynamic axes by `factor`, to multiples of `step`."""
        shapes = {}
        for tensor in self.original.inputs:
            sizes = list(tensor.shape)
            for axis, is_dynamic in enumerate(self._dynamic_axes[tensor.name]):
                if is_dynamic and sizes[axis]:
                    sizes[axis] = sizes[axis] * batch if axis == 0 else nearest_multiple(sizes[axis] * factor, step)
            shapes[tensor.name] = tuple(sizes)
        return shapes

    def _rescaled(self, rng: Random, batch: int, step: int) -> SampledGraph:
        """Returns the graph at another size and width, or the original if that leaves too little or too much."""
        factor = log_uniform(rng, 0.5, 1.4)
        width = rng.choice((1, 1, 0.25, 0.5, 0.75, 1.25, 1.5))
        variation = rescale(
            self.original.record.graph,
            batch=batch,
            resized=lambda size: nearest_multiple(size * factor, step),
            width=width,
        )
        if variation.macs and variation.parameters <= _MOST_RESCALED_PARAMETERS:
            return SampledGraph(Record(variation, FAMILY, lone=False))
        return self.original

    def _file_at(self, shapes: GivenShapes) -> SampledGraph:
        """Returns the user's own file, to be fed inputs of these shapes. Of one with a tail, it returns the body."""
        converted = from_onnx(self._model, shapes, self._values, allow_tail=True)
        graph = converted.graph
        if not graph.nodes:
            raise InputError("It computes nothing. Name another model.")
        inputs, _ = settle_inputs(self._model, shapes, self._values)
        record = Record(graph, FAMILY, lone=False)
        if not converted.tail:
            return SampledGraph(record, file=self._path, inputs=inputs, producers=converted.producers)
        if not all(can_write(node.op) for node in graph.nodes):
            raise InputError(f"Its time depends on the data. Export it without {converted.tail.operators[0]}.")
        return SampledGraph(record, inputs=inputs)


def read_user_models(paths: Iterable[PathLike], shapes: GivenShapes, values: GivenValues) -> list[UserModelSampler]:
    """Opens the models of --like. Each shape and value applies to the models that have an input or axis of its name."""
    models = [UserModelSampler(Path(path), shapes, values) for path in as_paths(paths)]
    require_all_used(shapes, values, used={name for model in models for name in model.used})
    return models
