"""The layers of a model: the nodes that mix all of their input's channels with stored weights."""

from dataclasses import dataclass, replace

import numpy as np
import onnx

from hwprof.nas.tasks.shrink.surgery.model import EditableModel, attribute, operator
from hwprof.nas.tasks.shrink.surgery.trace import Trace


@dataclass(frozen=True, kw_only=True)
class Layer:
    """A convolution without groups, or a product with a stored matrix.

    Attributes:
        node: Its node in the original.
        source: The tensor that it reads.
        result: The tensor that it makes, after any Add of a bias.
        weight: The name of its weights.
        bias: The name of its bias, if it has one.
        channel_axis: The axis of `source` and `result` that counts channels.
        input_axis: The axis of the weights that counts the channels of `source`.
        output_axis: The one that counts those of `result`.
        shortcut: An earlier tensor to which `result` is added, if that is its only use.
        total: That sum.
    """

    node: onnx.NodeProto
    source: str
    result: str
    weight: str
    bias: str | None
    channel_axis: int
    input_axis: int
    output_axis: int
    shortcut: str | None = None
    total: str | None = None

    @property
    def name(self) -> str:
        return self.node.name

    def matrix(self, model: EditableModel) -> np.ndarray:
        """Returns its weights in a model, as outputs × inputs × the taps of its window."""
        weight = np.moveaxis(model.constants[self.weight], (self.output_axis, self.input_axis), (0, 1))
        return weight.reshape(*weight.shape[:2], -1)

    def as_stored(self, matrix: np.ndarray) -> np.ndarray:
        """The inverse of `matrix`."""
        window = attribute(self.node, "kernel_shape", ())
        weight = matrix.reshape(*matrix.shape[:2], *window)
        return np.ascontiguousarray(np.moveaxis(weight, (0, 1), (self.output_axis, self.input_axis)), np.float32)


def find_layers(model: EditableModel, nodes: list[onnx.NodeProto], traced: Trace) -> list[Layer]:
    """Returns the layers among some of a model's nodes, in running order."""
    layers = []
    earlier = set(model.inputs)
    for node in nodes:
        if layer := _as_layer(node, model, traced):
            layers.append(_with_shortcut(_with_added_bias(layer, model, traced), model, traced, earlier))
        earlier.update(node.output)
    return layers


def _as_layer(node: onnx.NodeProto, model: EditableModel, traced: Trace) -> Layer | None:
    kind = operator(node)
    if kind not in ("Conv", "ConvTranspose", "Gemm", "MatMul") or attribute(node, "group", 1) != 1:
        return None
    source, weight, *rest = filter(None, node.input)
    if source in traced.fixed or not all(name in model.constants for name in (weight, *rest)):
        return None
    weight_shape = traced.shapes[weight]
    is_convolution = kind.startswith("Conv")
    if model.constants[weight].dtype != np.float32 or not (is_convolution or len(weight_shape) == 2):
        return None
    if attribute(node, "transA", 0) or attribute(node, "alpha", 1) != 1 or attribute(node, "beta", 1) != 1:
        return None
    output_axis = 0 if kind == "Conv" or attribute(node, "transB", 0) else 1
    if rest and traced.shapes[rest[0]] not in ((weight_shape[output_axis],), (1, weight_shape[output_axis])):
        return None
    if is_convolution and attribute(node, "kernel_shape") is None:
        node.attribute.append(onnx.helper.make_attribute("kernel_shape", weight_shape[2:]))
    return Layer(
        node=node,
        source=source,
        result=node.output[0],
        weight=weight,
        bias=rest[0] if rest else None,
        channel_axis=1 if is_convolution else len(traced.shapes[source]) - 1,
        input_axis=1 - output_axis,
        output_axis=output_axis,
    )


def _added_to(tensor: str, model: EditableModel, traced: Trace) -> tuple[str, str] | None:
    """Returns the other operand and the sum, if an Add that keeps its shape is a tensor's only reader."""
    add = model.only_reader(tensor)
    if add is None or operator(add) != "Add" or traced.shapes.get(add.output[0]) != traced.shapes[tensor]:
        return None
    first, second = add.input
    return (second if first == tensor else first), add.output[0]


def _with_added_bias(layer: Layer, model: EditableModel, traced: Trace) -> Layer:
    added = None if layer.bias else _added_to(layer.result, model, traced)
    if added is None or added[0] not in model.constants:
        return layer
    bias, total = added
    result_shape = traced.shapes[layer.result]
    sizes = (1,) * (len(result_shape) - len(traced.shapes[bias])) + traced.shapes[bias]
    is_per_channel = sizes[layer.channel_axis] == result_shape[layer.channel_axis] == model.constants[bias].size
    return replace(layer, bias=bias, result=total) if is_per_channel else layer


def _with_shortcut(layer: Layer, model: EditableModel, traced: Trace, earlier: set[str]) -> Layer:
    added = _added_to(layer.result, model, traced)
    if added is None or added[0] not in earlier or traced.shapes[added[0]] != traced.shapes[layer.result]:
        return layer
    return replace(layer, shortcut=added[0], total=added[1])
