"""A user's model, opened once to be predicted at several sizes and on several devices."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from hwprof.errors import InputError
from hwprof.graph.given import NamedModel
from hwprof.graph.modules import module_paths
from hwprof.graph.onnx_io.inputs import applying_to, axis_sizes_of, batch_of, swept_axes
from hwprof.graph.onnx_io.reader import ConvertedModel, from_onnx, inlined
from hwprof.graph.sizes import GivenShapes, GivenValues, as_options
from hwprof.predictors.model.latency import LatencyModel
from hwprof.predictors.prediction import Prediction
from hwprof.predictors.totals import module_totals, operator_totals
from hwprof.zoo.named import open_named

_MOST_SIZES = 200


@dataclass(frozen=True)
class SizedModel:
    """A model as a graph, at one set of sizes. A command line would name it as `file_name` and `options`."""

    name: str
    file_name: str
    converted: ConvertedModel
    modules: Mapping[str, str]
    options: Sequence[str]
    batch: int | None

    def predict(self, latency_model: LatencyModel, warnings: Sequence[str]) -> Prediction:
        """Returns its prediction, with the predictor's own `warnings` first."""
        converted = self.converted
        notes = [*warnings, *converted.notes]
        prediction = latency_model.predict(
            converted.graph, self.file_name, notes, self.options, converted.tail, self.modules
        )
        return replace(
            prediction,
            model=self.name,
            high_memory_bytes=prediction.high_memory_bytes + converted.folded_bytes,
            operators=operator_totals(prediction.kernels),
            modules=module_totals(prediction.kernels),
            batch=self.batch,
            item_ms=prediction.latency_ms / self.batch if self.batch else None,
        )


class OpenedModel:
    """A model with those of the shapes and values that name one of its inputs or axes.

    Attributes:
        name: What results call it.
        taken: The names of those shapes and values.
        swept: The sizes of each of its axes that is given several.
    """

    def __init__(self, given: NamedModel, shapes: GivenShapes, values: GivenValues) -> None:
        self.name = given.name
        self._file_name = given.name if given.path else "THE_SAVED_MODEL.onnx"
        with given.file() as path:
            self._proto = open_named(path, shapes)
        self._modules = module_paths(inlined(self._proto))
        self._shapes = shapes
        self._values = values
        self.taken = {*applying_to(self._proto, shapes), *applying_to(self._proto, values)}
        self.swept = swept_axes(self._proto, shapes)

    def at(self, axes: Mapping[str, int], *, take_all: bool = False) -> SizedModel:
        """Returns it with one size for each swept axis. With `take_all`, a name that it does not have is an error."""
        shapes = {name: axes.get(name, shape) if name in self.swept else shape for name, shape in self._shapes.items()}
        values = dict(self._values)
        if not take_all:
            shapes = applying_to(self._proto, shapes)
            values = applying_to(self._proto, values)
        converted = from_onnx(self._proto, shapes, values, allow_tail=True)
        settled = axis_sizes_of(self._proto, converted.graph.inputs)
        if overridden := [axis for axis in self.swept if settled.get(axis, shapes[axis]) != shapes[axis]]:
            raise InputError(f"--shape gives {overridden[0]!r} a list, and a size in an input's shape. Give only one.")
        return SizedModel(
            name=self.name,
            file_name=self._file_name,
            converted=converted,
            modules=self._modules,
            options=as_options(shapes, values),
            batch=batch_of(self._proto, converted.graph),
        )


def size_combinations(swept: Mapping[str, Sequence[int]], paired: bool) -> Iterator[dict[str, int]]:
    """Yields every combination of the axes' sizes, or if they are `paired` all the first, all the second, and so on."""
    lengths = {len(sizes) for sizes in swept.values()}
    if paired and len(lengths) > 1:
        raise InputError(f"--paired needs as many sizes for each of {', '.join(swept)}. Give lists of one length.")
    count = max(lengths, default=1) if paired else math.prod(map(len, swept.values()))
    if count > _MOST_SIZES:
        raise InputError(f"--shape gives {count:,} combinations of sizes; the limit is {_MOST_SIZES}. Give fewer.")
    combinations: Iterable[tuple[int, ...]] = itertools.product(*swept.values())
    if paired and swept:
        combinations = zip(*swept.values(), strict=True)
    for sizes in dict.fromkeys(combinations):
        yield dict(zip(swept, sizes, strict=True))
