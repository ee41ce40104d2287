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

_STDERR = 2


def _import_keras() -> Any:
    """Imports Keras with standard error shut: TensorFlow's native code prints notices that no setting turns off."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    saved_stderr = os.dup(_STDERR)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
            return import_module("keras")
    finally:
        os.dup2(saved_stderr, _STDERR)
        os.close(saved_stderr)


keras = _import_keras()
layers = keras.layers
# Running statistics must settle within a training of a hundred steps.
BATCH_NORM_MOMENTUM = 0.9
# The transpositions that take a convolution's weights from ONNX's layout to Keras's.
_CONV_AXES = (2, 3, 1, 0)
_DEPTHWISE_AXES = (2, 3, 0, 1)
# A model with any of these operators takes images of one size only.
_NEEDS_FIXED_SIZE = ops.Correlation | ops.ChannelShuffle | ops.Dense


class _GroupedConv(layers.Conv2D):  # type: ignore[name-defined]
    """A grouped convolution that runs as an ordinary one, with zero weights between the groups.

    TensorFlow's CPU kernels cannot train groups. `convolution_op` is Keras's public method for such changes.
    """

    def convolution_op(self, inputs: Any, kernel: Any) -> Any:
        one_group = np.ones((kernel.shape[2], self.filters // self.groups))
        block_diagonal = keras.ops.convert_to_tensor(np.kron(np.eye(self.groups), one_group), "float32")
        ungrouped = keras.ops.tile(kernel, (1, 1, self.groups, 1)) * block_diagonal
        return super().convolution_op(inputs, ungrouped)


def band_scores(left: Any, right: Any) -> Any:
    """Returns the correlation of two views' channels-last features, as batch × height × width × disparities.

    `right` has one more column on its left for each disparity past 0.
    """
    _, height, width, _ = left.shape
    right_width = right.shape[2]
    disparities = right_width - width + 1
    # Each left column times each right column. Those are flipped, so that the disparity grows along the last axis.
    products = keras.ops.matmul(left, keras.ops.transpose(keras.ops.flip(right, 2), (0, 1, 3, 2)))
    if width == 1:
        return products
    # The scores are a diagonal band of that matrix. Each row's start one place earlier than those of the row before,
    # so reading the matrix in rows that are one shorter lines them up.
    band = keras.ops.reshape(products, (-1, height, width * right_width))[:, :, width - 1 : -1]
    return keras.ops.reshape(band, (-1, height, width, right_width - 1))[..., :disparities]


class KerasNetwork:
    """A graph as a Keras model, whose weights are set and read by the graph's names and in ONNX's layout.

    `model` takes channels-last images. If it only convolves, they may be of any size.
    """

    def __init__(
        self, graph: Graph, conv_options: Callable[[Node], dict[str, Any]] | None = None, norm: Any = None
    ) -> None:
        """Builds the model, with Keras's initial weights.

        Args:
            graph: The network. The model returns its first output.
            conv_options: Gives further arguments for a node's `Conv2D`, such as its initialiser.
            norm: A layer class to use in place of `BatchNormalization`.
        """
        self._graph = graph
        self._conv_options = conv_options or (lambda node: {})
        self._norm = norm or layers.BatchNormalization
        # The layers that have weights, by the name of their node.
        self._layers: dict[str, Any] = {}
        has_fixed_size = any(isinstance(node.op, _NEEDS_FIXED_SIZE) for node in graph.nodes)
        values = {}
        for tensor in graph.inputs:
            size = tensor.shape[2:] if has_fixed_size else (None, None)
            values[tensor.name] = keras.Input((*size, tensor.shape[1]))
        inputs = list(values.values())
        for node in graph.nodes:
            values[node.name] = self._apply(node, [values[tensor.name] for tensor in node.inputs])
        self.model = keras.Model(inputs if len(inputs) > 1 else inputs[0], values[graph.outputs[0].name])

    def get_weights(self) -> Weights:
        """Returns the model's weights."""
        return {
            name: np.asarray(keras.ops.convert_to_numpy(variable)).transpose(np.argsort(axes))
            for name, variable, axes in self._variables()
        }

    def set_weights(self, weights: Weights) -> None:
        """Sets the given weights, and leaves the others as they are."""
        for name, variable, axes in self._variables():
            if name in weights:
                variable.assign(weights[name].transpose(axes))

    def freeze(self, nodes: Iterable[str]) -> None:
        """Keeps the weights of the named nodes from being trained."""
        for name in nodes:
            self._layers[name].trainable = False

    def _variables(self) -> list[tuple[str, Any, Sequence[int]]]:
        """Returns each weight's name, its Keras variable, and the transposition from ONNX's layout to Keras's."""
        return [
            (node.weight_name(role), variable, _keras_axes(node, len(variable.shape)))
            for node in self._graph.nodes
            if node.name in self._layers
            for role, variable in zip(node.layer.weights, self._layers[node.name].weights, strict=True)
        ]

    def _apply(self, node: Node, inputs: Sequence[Any]) -> Any:
        """Returns a node's output for its channels-last Keras inputs. The graph's shapes are channels-first."""
        x = inputs[0]
        shape = node.inputs[0].shape
        op = node.op
        if node.shares in self._layers:
            return self._layers[node.shares](x)
        match op:
            case ops.Conv(pads=(top, left, bottom, right), dilation=(1, 1)):
                padding = "same" if _has_same_padding(op) else "valid"
                if any(op.pads) and padding == "valid":
                    x = layers.ZeroPadding2D(((top, bottom), (left, right)))(x)
                options = {"strides": op.stride, "padding": padding} | self._conv_options(node)
                self._layers[node.name] = _convolution(node, op, options)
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
                # Left of its first column, the right view repeats that column.
                border = keras.ops.repeat(inputs[1][:, :, :1], disparities - 1, axis=2)
                return band_scores(x, keras.ops.concatenate([border, inputs[1]], axis=2))
            case ops.ArgMax(3, False) if tuple(x.shape[1:]) == shape[1:]:
                return keras.ops.argmax(x, axis=3)
        raise InputError(f"hwprof cannot write {op} (node {node.name!r}) as a Keras layer.")


def _has_same_padding(op: ops.Conv) -> bool:
    """Returns whether the convolution pads, and as Keras's "same" does. With a stride, that falls on other sides."""
    top, left, bottom, right = op.pads
    half_kernel = tuple((side - 1) / 2 for side in op.kernel)
    return any(op.pads) and op.stride == (1, 1) and (top, left) == (bottom, right) == half_kernel


def _convolution(node: Node, op: ops.Conv, options: dict[str, Any]) -> Any:
    if node.layer.kind == "depthwise":
        return layers.DepthwiseConv2D(op.kernel, use_bias=op.bias, **options)
    layer_class = _GroupedConv if op.groups > 1 else layers.Conv2D
    return layer_class(op.channels, op.kernel, groups=op.groups, use_bias=op.bias, **options)


def _keras_axes(node: Node, rank: int) -> Sequence[int]:
    """Returns the transposition that takes one of a node's weights from ONNX's layout to Keras's."""
    if rank < 4:
        return range(rank)
    return _DEPTHWISE_AXES if node.layer.kind == "depthwise" else _CONV_AXES
