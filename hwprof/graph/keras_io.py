"""Writes a graph as a Keras model, and reads the trained weights back in ONNX's layout."""

import os
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from hwprof.errors import InputError
from hwprof.graph import ops
from hwprof.graph.graph import Graph, Node
from hwprof.graph.weights import Weights


def _import_keras() -> Any:
    """TensorFlow's native code prints start-up notices that no setting turns off."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            return import_module("keras")
    finally:
        os.dup2(saved, 2)
        os.close(saved)


keras = _import_keras()
layers = keras.layers
# Running statistics must settle within a training of a hundred steps.
BATCH_NORM_MOMENTUM = 0.9
# The axes of a kernel in Keras, by their place in ONNX.
_KERNEL_AXES, _DEPTHWISE_AXES = (2, 3, 1, 0), (2, 3, 0, 1)
_OF_FIXED_SIZE = ops.Correlation | ops.ChannelShuffle | ops.Dense


class _GroupedConv(layers.Conv2D):  # type: ignore[name-defined]
    """As one dense product with zeros between the groups, since TensorFlow's CPU kernels cannot train groups."""

    def convolution_op(self, inputs: Any, kernel: Any) -> Any:
        mask = np.kron(np.eye(self.groups), np.ones((kernel.shape[2], self.filters // self.groups)))
        dense = keras.ops.tile(kernel, (1, 1, self.groups, 1)) * keras.ops.convert_to_tensor(mask, "float32")
        return super().convolution_op(inputs, dense)


def band_scores(left: Any, right: Any) -> Any:
    """Correlation of channels-last features, where `right` has a column more on its left for each disparity past 0."""
    height, width, reach = left.shape[1], left.shape[2], right.shape[2]
    products = keras.ops.matmul(left, keras.ops.transpose(keras.ops.flip(right, 2), (0, 1, 3, 2)))
    if width == 1:
        return products
    # Each row's scores start one place earlier than the last one's, so rows that are one shorter line them up.
    band = keras.ops.reshape(products, (-1, height, width * reach))[:, :, width - 1 : -1]
    return keras.ops.reshape(band, (-1, height, width, reach - 1))[..., : reach - width + 1]


class KerasNetwork:
    """`model` takes channels-last images. If it only convolves, they may be of any size."""

    def __init__(
        self, graph: Graph, conv_options: Callable[[Node], dict[str, Any]] | None = None, norm: Any = None
    ) -> None:
        """`conv_options` gives further arguments for a node's `Conv2D`, such as its initialiser.

        `norm` is a layer to use for `BatchNormalization`.
        """
        self._graph, self._conv_options = graph, conv_options or (lambda node: {})
        self._norm = norm or layers.BatchNormalization
        self._layers: dict[str, Any] = {}
        fixed = any(isinstance(node.op, _OF_FIXED_SIZE) for node in graph.nodes)
        inputs = [keras.Input((*(t.shape[2:] if fixed else (None, None)), t.shape[1])) for t in graph.inputs]
        values = {tensor.name: value for tensor, value in zip(graph.inputs, inputs, strict=True)}
        for node in graph.nodes:
            values[node.name] = self._apply(node, [values[tensor.name] for tensor in node.inputs])
        self.model = keras.Model(inputs if len(inputs) > 1 else inputs[0], values[graph.outputs[0].name])

    def get_weights(self) -> Weights:
        return {
            name: np.asarray(keras.ops.convert_to_numpy(variable)).transpose(np.argsort(axes))
            for name, variable, axes in self._variables()
        }

    def set_weights(self, weights: Weights) -> None:
        """Those that it lacks stay as they are."""
        for name, variable, axes in self._variables():
            if name in weights:
                variable.assign(weights[name].transpose(axes))

    def freeze(self, nodes: Iterable[str]) -> None:
        for name in nodes:
            self._layers[name].trainable = False

    def _variables(self) -> list[tuple[str, Any, Sequence[int]]]:
        return [
            (node.weight_name(role), variable, _axes(node, len(variable.shape)))
            for node in self._graph.nodes
            if node.name in self._layers
            for role, variable in zip(node.layer.weights, self._layers[node.name].weights, strict=True)
        ]

    def _apply(self, node: Node, inputs: Sequence[Any]) -> Any:
        x, shape = inputs[0], node.inputs[0].shape
        if node.shares in self._layers:
            return self._layers[node.shares](x)
        match op := node.op:
            case ops.Conv(pads=(top, left, bottom, right), dilation=(1, 1)):
                same = op.stride == (1, 1) and (top, left) == (bottom, right) == tuple((k - 1) / 2 for k in op.kernel)
                # With a stride, Keras's own padding falls on other sides than ONNX's.
                x = layers.ZeroPadding2D(((top, bottom), (left, right)))(x) if any(op.pads) and not same else x
                options = {"strides": op.stride, "padding": "same" if any(op.pads) and same else "valid"}
                self._layers[node.name] = _convolution(node, op, options | self._conv_options(node))
                return self._layers[node.name](x)
            case ops.Dense(features, bias) if len(shape) == 2:
                self._layers[node.name] = layers.Dense(features, use_bias=bias)
                return self._layers[node.name](x)
            case ops.ChannelShuffle(groups):
                split = keras.ops.reshape(x, (-1, groups, shape[1] // groups))
                return keras.ops.reshape(keras.ops.transpose(split, (0, 2, 1)), (-1, *shape[2:], shape[1]))
            case ops.Reduce("Mean", (2, 3), True):
                return keras.ops.mean(x, (1, 2), keepdims=True)
            case ops.Reshape(flat) if shape == (*flat, 1, 1):
                return layers.Flatten()(x)
            case ops.Activation("Clip", (0, 6)):
                return keras.ops.relu6(x)
            case ops.BatchNorm():
                self._layers[node.name] = self._norm(momentum=BATCH_NORM_MOMENTUM, epsilon=op.epsilon)
                return self._layers[node.name](x)
            case ops.Activation("Relu"):
                return keras.ops.relu(x)
            case ops.Binary("Add"):
                return x + inputs[1]
            case ops.Slice((0, 0, top, left), (_, _, bottom, right), (1, 1, 1, 1)) if op.stops[:2] == shape[:2]:
                return layers.Cropping2D(((top, shape[2] - bottom), (left, shape[3] - right)))(x)
            case ops.Pad((0, 0, top, left), (0, 0, bottom, right), "constant", 0):
                return layers.ZeroPadding2D(((top, bottom), (left, right)))(x)
            case ops.Correlation(disparities):
                border = keras.ops.repeat(inputs[1][:, :, :1], disparities - 1, axis=2)
                return band_scores(x, keras.ops.concatenate([border, inputs[1]], axis=2))
            case ops.ArgMax(3, False) if tuple(x.shape[1:]) == shape[1:]:
                return keras.ops.argmax(x, axis=3)
        raise InputError(f"hwprof cannot write {op} (node {node.name!r}) as a Keras layer.")


def _convolution(node: Node, op: ops.Conv, options: dict[str, Any]) -> Any:
    if node.layer.kind == "depthwise":
        return layers.DepthwiseConv2D(op.kernel, use_bias=op.bias, **options)
    layer = _GroupedConv if op.groups > 1 else layers.Conv2D
    return layer(op.channels, op.kernel, groups=op.groups, use_bias=op.bias, **options)


def _axes(node: Node, rank: int) -> Sequence[int]:
    return range(rank) if rank < 4 else _DEPTHWISE_AXES if node.layer.kind == "depthwise" else _KERNEL_AXES
