"""Writes a graph as ONNX at opset 13, the newest that every target runtime reads."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import ceil
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hwprof.errors import InputError
from hwprof.graph import ops
from hwprof.graph.graph import Graph, Node, Tensor
from hwprof.graph.onnx_io.constants import element_type
from hwprof.graph.ops.activations import ATTRIBUTES
from hwprof.graph.ops.base import QUANTISED
from hwprof.graph.weights import Weights

OPSET = 13
PART_SEPARATOR = "#"
CORRELATION_MARK = "hwprof.Correlation"
_CORRELATION_TILE = 64
_MOST_PRODUCT_ELEMENTS = 1 << 23
_SCALE, _WEIGHT_SCALE = 0.02, 0.002


def to_onnx(
    graph: Graph, weights: Weights, metadata: Mapping[str, str] | None = None, opset: int = OPSET
) -> onnx.ModelProto:
    """An operator that takes several ONNX nodes gives its name to the last, and `name#1`, `name#2`… to the rest.

    `opset` may also be 14, which differs only in having HardSwish.
    """
    model = helper.make_model(
        helper.make_graph([], "hwprof", list(map(_value_info, graph.inputs)), list(map(_value_info, graph.outputs))),
        opset_imports=[helper.make_opsetid("", opset)],
        ir_version=7,
        producer_name="hwprof",
    )
    helper.set_model_props(model, dict(metadata or {}))
    positive = {node.name for node in graph.nodes if node.op.label in ("Relu", "Clip")}
    rectified = {node.name for node in graph.nodes if node.inputs and node.inputs[0].name in positive}
    for node in graph.nodes:
        _NodeWriter(model.graph, node, weights, opset, node.name in rectified).write()
    return model


def _value_info(tensor: Tensor) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(tensor.name, element_type(tensor.dtype), tensor.shape)


class _NodeWriter:
    def __init__(self, target: onnx.GraphProto, node: Node, weights: Weights, opset: int, rectified: bool) -> None:
        self.target, self.node, self.weights = target, node, weights
        self.opset, self.rectified = opset, rectified
        self.parts = 0

    def write(self) -> None:
        node = self.node
        if isinstance(node.op, ops.Constant):
            value = node.op.value
            stored = self.weights[node.weight_name("value")] if value is None else np.full(node.op.shape, value)
            self._store(node.name, stored.astype(node.op.dtype))
            return
        stored_names = [node.weight_name(role) for role in node.layer.weights]
        if node.layer.macs and node.inputs[0].dtype == QUANTISED:
            stored_names = [self._quantised_weight(role) for role in node.layer.weights]
        elif node.shares is None:
            for name in stored_names:
                self._store(name, self.weights[name])
        first = len(self.target.node)
        self._lower([tensor.name for tensor in node.inputs], stored_names)
        self.target.node[-1].name = self.target.node[-1].output[0] = node.name
        if isinstance(node.op, ops.Correlation):
            for part in self.target.node[first:]:
                part.doc_string = CORRELATION_MARK

    def _store(self, name: str, values: np.ndarray) -> None:
        self.target.initializer.append(numpy_helper.from_array(values, name))

    def _quantised_weight(self, role: str) -> str:
        """Scales are nominal: a quantised graph is written for timing, not for its results."""
        scale, dtype = (_WEIGHT_SCALE, "int8") if role == "weight" else (_WEIGHT_SCALE * _SCALE, "int32")
        values = (self.weights[self.node.weight_name(role)] / scale).clip(-127, 127)
        return self.emit("DequantizeLinear", self.literal(values, dtype), self.scalar(scale), self.literal(0, dtype))

    def _part_name(self) -> str:
        self.parts += 1
        return f"{self.node.name}{PART_SEPARATOR}{self.parts}"

    def emit(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = self._part_name()
        self.target.node.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def literal(self, values: Any, dtype: str = "int64") -> str:
        name = self._part_name()
        self._store(name, np.asarray(values, dtype))
        return name

    def scalar(self, value: float) -> str:
        return self.literal(value, self.node.output.dtype.replace(QUANTISED, "float32"))

    def reshape(self, source: str, *shape: int) -> str:
        return self.emit("Reshape", source, self.literal(shape))

    def _lower(self, inputs: list[str], stored: list[str]) -> None:
        x, shape = inputs[0], self.node.inputs[0].shape
        match op := self.node.op:
            case ops.Conv():
                self.emit("Conv", x, *stored, group=op.groups, dilations=op.dilation, **_window(op))
            case ops.ConvTranspose():
                extras = {"group": op.groups, "dilations": op.dilation, "output_padding": op.output_padding}
                self.emit("ConvTranspose", x, *stored, **extras, **_window(op))
            case ops.Pool(function="Max"):
                self.emit("MaxPool", x, ceil_mode=int(op.ceil), dilations=op.dilation, **_window(op))
            case ops.Pool():
                self.emit("AveragePool", x, ceil_mode=int(op.ceil), count_include_pad=int(op.count_pads), **_window(op))
            case ops.Dense() if len(shape) == 2:
                self.emit("Gemm", x, *stored)
            case ops.Dense():
                product = self.emit("MatMul", x, stored[0])
                if op.bias:
                    self.emit("Add", product, stored[1])
            case ops.MatMul() | ops.Binary():
                self.emit(op.label, *inputs)
            case ops.Activation():
                self._activation(op, x)
            case ops.BatchNorm():
                self.emit("BatchNormalization", x, *stored, epsilon=op.epsilon)
            case ops.LayerNorm():
                self._layer_norm(op, x, stored)
            case ops.Quantize():
                # Runtimes drop a ReLU only before a range that starts at zero.
                grid = self.scalar(_SCALE), self.literal(0 if self.rectified else 128, "uint8")
                self.emit("DequantizeLinear", self.emit("QuantizeLinear", x, *grid), *grid)
            case ops.LRN():
                self.emit("LRN", x, **vars(op))
            case ops.Softmax() | ops.Concat() | ops.Gather():
                self.emit(op.label, *inputs, axis=op.axis)
            case ops.Reduce(function="Mean", axes=(2, 3), keep=True) if len(shape) == 4:
                self.emit("GlobalAveragePool", x)
            case ops.Reduce(function="Sum"):
                self.emit("ReduceSum", x, self.literal(op.axes), keepdims=int(op.keep))
            case ops.Reduce():
                self.emit(op.label, x, axes=op.axes, keepdims=int(op.keep))
            case ops.ArgMax():
                self.emit("ArgMax", x, axis=op.axis, keepdims=int(op.keep))
            case ops.Correlation():
                self._correlation(op, *inputs)
            case ops.Reshape():
                self.reshape(x, *op.shape)
            case ops.Transpose():
                self.emit("Transpose", x, perm=op.order)
            case ops.Slice():
                # A stop of -1 means "past the start" here, but "the last element" in ONNX.
                stops = [stop if stop >= 0 else -size - 1 for stop, size in zip(op.stops, shape, strict=True)]
                cuts = list(zip(op.starts, stops, range(len(shape)), op.steps, strict=True))
                # Exporters name only the axes that they cut, and only then does ONNX Runtime make a Split of slices.
                cuts = [cut for axis, cut in enumerate(cuts) if cut != (0, shape[axis], axis, 1)] or cuts
                self.emit("Slice", x, *map(self.literal, zip(*cuts, strict=True)))
            case ops.Pad():
                self.emit("Pad", x, self.literal(op.before + op.after), self.scalar(op.value), mode=op.mode)
            case ops.ChannelShuffle():
                split = self.reshape(x, shape[0], op.groups, shape[1] // op.groups, *shape[2:])
                self.reshape(self.emit("Transpose", split, perm=[0, 2, 1, *range(3, len(shape) + 1)]), *shape)
            case ops.Resize():
                modes = {"mode": op.mode, "coordinate_transformation_mode": op.coordinates, "nearest_mode": "floor"}
                self.emit("Resize", x, "", "", self.literal(op.shape), **modes)
            case _:
                raise InputError(f"hwprof cannot write {op.label} (node {self.node.name!r}) as ONNX.")

    def _activation(self, op: ops.Activation, x: str) -> None:
        match op.function:
            case "Clip":
                self.emit("Clip", x, *map(self.scalar, op.parameters))
            case "Swish":
                self.emit("Mul", x, self.emit("Sigmoid", x))
            case "HardSwish" if self.opset < 14:
                # OpenVINO fuses this spelling as it does opset 14's HardSwish, but runs HardSigmoid apart.
                ramp = self.emit("Clip", self.emit("Add", x, self.scalar(3)), self.scalar(0), self.scalar(6))
                self.emit("Div", self.emit("Mul", x, ramp), self.scalar(6))
            case "Mish":
                self.emit("Mul", x, self.emit("Tanh", self.emit("Softplus", x)))
            case "Gelu":
                erf = self.emit("Erf", self.emit("Div", x, self.scalar(2**0.5)))
                self.emit("Mul", self.emit("Mul", x, self.emit("Add", erf, self.scalar(1))), self.scalar(0.5))
            case _:
                self.emit(op.function, x, **dict(zip(ATTRIBUTES[op.function], op.parameters, strict=False)))

    def _layer_norm(self, op: ops.LayerNorm, x: str, stored: Sequence[str]) -> None:
        axes = list(range(op.axis - len(self.node.output.shape), 0))
        centred = self.emit("Sub", x, self.emit("ReduceMean", x, axes=axes))
        variance = self.emit("ReduceMean", self.emit("Pow", centred, self.scalar(2)), axes=axes)
        normal = self.emit("Div", centred, self.emit("Sqrt", self.emit("Add", variance, self.scalar(op.epsilon))))
        self.emit("Add", self.emit("Mul", normal, stored[0]), stored[1])

    def _correlation(self, op: ops.Correlation, left: str, right: str) -> None:
        """A large frame goes in strips of rows, since its intermediate tensors would not fit the NCS2 all at once."""
        batch, _, height, width = self.node.inputs[0].shape
        count = min(
            ceil(batch * height * width * (_CORRELATION_TILE + op.disparities) / _MOST_PRODUCT_ELEMENTS), height
        )
        if count <= 1:
            self._correlate_rows(op, left, right, height)
            return
        strips = []
        for top, bottom in pairwise(height * index // count for index in range(count + 1)):
            cut = [self.emit("Slice", side, *map(self.literal, ([top], [bottom], [2]))) for side in (left, right)]
            strips.append(self._correlate_rows(op, cut[0], cut[1], bottom - top))
        self.emit("Concat", *strips, axis=1)

    def _correlate_rows(self, op: ops.Correlation, left: str, right: str, height: int) -> str:
        """Multiplies each tile of left columns with the right columns that it can match, then cuts out the band.

        With the right columns reversed, a pixel's scores start one place earlier in each row of the product, so
        reading the product as rows that are one shorter lines them up.
        """
        batch, channels, _, width = self.node.inputs[0].shape
        tile = min(_CORRELATION_TILE, width)
        starts = np.arange(0, width, tile)[:, None]
        reach = tile + op.disparities
        products = batch * height * len(starts)

        def columns(features: str, indices: np.ndarray) -> str:
            pixels = self.emit("Transpose", features, perm=[0, 2, 3, 1])
            picked = self.emit("Gather", pixels, self.literal(indices.clip(0, width - 1).ravel()), axis=2)
            return self.reshape(picked, products, indices.shape[1], channels)

        tiles = columns(left, starts + np.arange(tile))
        windows = self.emit("Transpose", columns(right, starts + tile - 1 - np.arange(reach)), perm=[0, 2, 1])
        scores = self.reshape(self.emit("MatMul", tiles, windows), products, tile * reach)
        band = self.emit("Slice", scores, *map(self.literal, ([tile - 1], [tile * reach - 1], [1])))
        rows = self.reshape(band, batch, height, len(starts) * tile, reach - 1)
        return self.emit("Slice", rows, *map(self.literal, ([0, 0], [width, op.disparities], [2, 3])))


def _window(op: ops.Windowed) -> dict[str, Any]:
    return {"kernel_shape": op.kernel, "strides": op.stride, "pads": op.pads}
