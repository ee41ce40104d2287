"""The user's model, with all that a search needs to know of its structure."""

from collections.abc import Sequence
from contextlib import suppress
from math import prod
from pathlib import Path

import numpy as np
import onnx

from hwprof.data.labelled_images.images import Frame
from hwprof.errors import InputError
from hwprof.graph.graph import Graph
from hwprof.graph.loader import open_model, open_with_weights
from hwprof.graph.onnx_io.folding import RESHAPES
from hwprof.graph.onnx_io.quantisers import has_quantisers
from hwprof.graph.onnx_io.reader import from_onnx
from hwprof.graph.onnx_io.soundness import require_connected
from hwprof.graph.ops import Shape
from hwprof.graph.sizes import GivenValues
from hwprof.nas.tasks.shrink.planning.plan import Form, Plan
from hwprof.nas.tasks.shrink.samples.images import ImageInput
from hwprof.nas.tasks.shrink.surgery.blocks import find_blocks, without_blocks
from hwprof.nas.tasks.shrink.surgery.channels import Channels, Group
from hwprof.nas.tasks.shrink.surgery.layers import find_layers
from hwprof.nas.tasks.shrink.surgery.model import Arrays, EditableModel, operator
from hwprof.nas.tasks.shrink.surgery.simplifying import with_batch_norms_folded, with_plain_layouts
from hwprof.nas.tasks.shrink.surgery.trace import Trace, trace

# A file without external data holds at most 2 GB.
_MOST_PARAMETERS = 500_000_000
# The size or the order of these operators' results depends on the data, so two models' cannot be compared.
_SELECTIONS = ("ArgMax", "ArgMin", "Compress", "NonMaxSuppression", "NonZero", "TopK", "Unique")
# An output is compared before these. The parts of a Concat, such as boxes and scores, may differ widely in scale.
_LAST_STEPS = ("Concat", "Identity", "LogSoftmax", "Softmax", "Transpose", *RESHAPES)
# A smaller input's sides are multiples of a power of two, of which the original's have at least this many.
_FEWEST_STEPS_PER_SIDE = 7
_INPUT_SCALES = (6 / 7, 3 / 4, 5 / 8, 4 / 7)


def open_original(path: Path) -> onnx.ModelProto:
    """Returns a model with its weights, or raises `InputError` if it is not one that can be shrunk."""
    model = open_model(path)
    require_connected(model, path)
    if has_quantisers(model):
        raise InputError(
            f"{path} is quantised. Shrink the float model; with an int8 profile, int8 is one of the choices."
        )
    sizes = [(prod(tensor.dims), tensor.data_type) for tensor in model.graph.initializer]
    if sum(size for size, _ in sizes) > _MOST_PARAMETERS:
        raise InputError(f"{path} has over {_MOST_PARAMETERS:,} parameters, which is the limit. Shrink a part of it.")
    if sizes and max(sizes)[1] in (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16, onnx.TensorProto.DOUBLE):
        raise InputError(f"The weights of {path} are not in float32. Shrink a float32 export, and convert the result.")
    return open_with_weights(path)


class Original:
    """The model to shrink.

    Args:
        proto: The model with its weights.
        call: The inputs of one call.
        values: The values that the user gave for inputs that are settings.

    Attributes:
        model: The model, with its batch norms folded.
        traced: What one call shows of it.
        compared: The tensors in which a candidate must follow it: its outputs, before their last steps.
        layers: The layers that lead to those.
        head: The names of the last layers that work on one vector for each input, as a classifier's do.
        channels: Its groups of channels.
        blocks: Its residual blocks that can be left out.
        image: Its input, if that is one image.
    """

    def __init__(self, proto: onnx.ModelProto, call: Arrays, values: GivenValues) -> None:
        folded = with_batch_norms_folded(EditableModel.of(proto))
        traced = trace(folded, call)
        self.model = with_plain_layouts(folded, traced)
        self.traced = traced if self.model is folded else trace(self.model, call)
        self.values = values
        self.compared = _compared_tensors(self.model, self.traced)
        self.layers = find_layers(self.model, self.model.needed_for(self.compared), self.traced)
        kept = [*self.model.outputs, *self.compared]
        self.channels = Channels(self.model, self.layers, self.traced, kept)
        self.blocks = find_blocks(self.model, self.layers, self.traced, kept)
        self.image = ImageInput.among({name: array.shape for name, array in call.items()})
        self.head = self._find_head()
        self._graphs: dict[Plan, Graph] = {}
        self.channels.groups = self._sound_groups(self.channels.groups, call)

    @property
    def uncut(self) -> Plan:
        """The plan that keeps everything."""
        return Plan(Form(), dropped=(), widths=tuple(len(group.units) for group in self.channels.groups))

    def smaller_frames(self, call: Arrays) -> list[Frame]:
        """Returns the smaller input sizes at which the model runs and its outputs keep their shapes, largest first."""
        if self.image is None:
            return []
        frames = []
        height, width = self.image.frame
        for frame in dict.fromkeys((_scaled(height, scale), _scaled(width, scale)) for scale in _INPUT_SCALES):
            with suppress(InputError):
                self.graph(self.uncut._replace(form=Form(frame)))
                if frame != self.image.frame and self._keeps_shapes(trace(self.model, self.image.resized(call, frame))):
                    frames.append(frame)
        return frames

    def input_shapes(self, form: Form) -> dict[str, Shape]:
        """Returns the shape of each input in one call."""
        shapes = {name: self.traced.shapes[name] for name in self.model.inputs}
        if form.frame and self.image:
            shapes[self.image.name] = self.image.shape_at(form.frame)
        return shapes

    def fed(self, inputs: Arrays, form: Form) -> Arrays:
        """Returns the original's inputs as a candidate of this form takes them."""
        return self.image.resized(inputs, form.frame) if form.frame and self.image else inputs

    def kept_units(self, plan: Plan, orders: Sequence[np.ndarray] | None = None) -> np.ndarray:
        """Returns whether each unit stays. `orders` lists each group's units, with those that matter most first."""
        groups = self.channels.groups
        is_kept = np.ones(self.channels.unit_count, bool)
        for order, width in zip(orders or [group.units for group in groups], plan.widths, strict=True):
            is_kept[order[width:]] = False
        return is_kept

    def cut(self, model: EditableModel, plan: Plan, is_kept: np.ndarray, weightless: bool = False) -> EditableModel:
        """Returns the network of a plan, from the original or from a `model` that differs only in its weights."""
        model = self.channels.cut(model, is_kept, weightless)
        model = without_blocks(model, [self.blocks[index] for index in plan.dropped])
        if plan.form.frame and self.image:
            model = model.with_input_shape(self.image.name, dict(zip(self.image.axes, plan.form.frame, strict=True)))
        return model

    def graph(self, plan: Plan) -> Graph:
        """Returns a plan's graph, in floats."""
        plan = plan._replace(form=plan.form._replace(int8=False))
        if plan not in self._graphs:
            model = self.cut(self.model, plan, self.kept_units(plan), weightless=True).to_onnx(weightless=True)
            self._graphs[plan] = from_onnx(model, self.input_shapes(plan.form), self.values, allow_tail=True).graph
        return self._graphs[plan]

    def is_vector(self, tensor: str) -> bool:
        """Returns whether a tensor has no more than one list of numbers for each entry of the batch."""
        return sum(size > 1 for size in self.traced.shapes.get(tensor, ())[1:]) <= 1

    def _sound_groups(self, groups: list[Group], call: Arrays) -> list[Group]:
        """Returns those that can really be cut. Some node may use a group's width in a way that was not foreseen."""
        is_kept = np.ones(self.channels.unit_count, bool)
        for index, group in enumerate(groups):
            narrower = group.widths[1:]
            is_kept[group.units[narrower[index % len(narrower)] :]] = False
        cut = self.channels.cut(self.model, is_kept)
        with suppress(InputError):
            from_onnx(cut.to_onnx(weightless=True), self.input_shapes(Form()), self.values, allow_tail=True)
            if self._keeps_shapes(trace(cut, call)):
                return groups
        if len(groups) <= 1:
            return []
        half = len(groups) // 2
        return self._sound_groups(groups[:half], call) + self._sound_groups(groups[half:], call)

    def _keeps_shapes(self, traced: Trace) -> bool:
        return all(traced.shapes.get(name) == self.traced.shapes[name] for name in self.compared)

    def _find_head(self) -> frozenset[str]:
        body = self.model.needed_for(
            name
            for node in self.model.needed_for(self.compared)
            for name in node.output
            if not self.is_vector(name) and name not in self.traced.fixed
        )
        return frozenset(layer.name for layer in self.layers) - {node.name for node in body}


def _scaled(side: int, scale: float) -> int:
    step = 1 << (max(side // _FEWEST_STEPS_PER_SIDE, 1).bit_length() - 1)
    return round(side * scale / step) * step


def _compared_tensors(model: EditableModel, traced: Trace) -> list[str]:
    """Goes back from the outputs to tensors of floats whose shapes and order are the same for every input."""
    selected = model.following_from(
        name
        for node in model.nodes
        if operator(node) in _SELECTIONS and node.input[0] not in traced.fixed
        for name in node.output
    )
    compared = []
    waiting = model.outputs
    seen = set()
    while waiting:
        name = waiting.pop(0)
        node = model.producers.get(name)
        if node is None or name in seen or name in traced.fixed:
            continue
        seen.add(name)
        if name in traced.floats and name not in selected and operator(node) not in _LAST_STEPS:
            compared.append(name)
        else:
            waiting = model.operands[node.name] + waiting
    return compared
