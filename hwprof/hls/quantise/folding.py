"""A layer's weights and bias in floating point, with its batch norms and other per-channel steps folded in."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from hwprof.graph import ops
from hwprof.graph.graph import Node
from hwprof.hls.lowering.from_nodes import window_counts
from hwprof.hls.lowering.layers import Layer, Template
from hwprof.hls.lowering.maps import CHANNEL, COLUMN, ROW

Operands = Mapping[str, Sequence[np.ndarray]]


class Folded(NamedTuple):
    """`weights` has an array for each source, if the layer stores any.

    A convolution's is in ONNX's layout. A sum's has a value for each channel, a routing's is a single one, and an
    average's holds the reciprocal of each count.
    """

    weights: list[np.ndarray]
    bias: np.ndarray


def nodes_with_weights(layer: Layer) -> list[Node]:
    return [layer.head] * isinstance(layer.head.op, ops.Conv | ops.Dense) + layer.affine


def fold(layer: Layer, operands: Operands) -> Folded:
    channels = layer.result.map.shape[CHANNEL]
    weights, bias = [], np.zeros(channels)
    if isinstance(layer.head.op, ops.Conv | ops.Dense):
        stored, *biases = operands[layer.head.name]
        bias = bias + sum(biases)
        is_dense = isinstance(layer.head.op, ops.Dense)
        weights = [_as_window(layer, stored) if is_dense else stored.reshape(channels, -1, *layer.kernel)]
    elif layer.template == Template.SUM:
        weights = [np.full(channels, source.factor, float) for source in layer.sources]
    elif layer.template == Template.ROUTING:
        weights = [np.ones(()) for _ in layer.sources]
    elif layer.template == Template.AVERAGE:
        # Reciprocals of counts that never occur would use up the bits.
        counts, least = np.arange(prod(layer.kernel) + 1), prod(map(min, window_counts(layer)))
        weights = [(counts >= least) / np.maximum(counts, 1)]
    for node in layer.affine:
        scale, offset = (np.broadcast_to(np.ravel(part), channels) for part in _affine(node, operands[node.name]))
        weights, bias = [(array.T * scale).T for array in weights], bias * scale + offset
    return Folded(weights, bias)


def _as_window(layer: Layer, matrix: np.ndarray) -> np.ndarray:
    order = [*layer.dense_axes, *(axis for axis in (CHANNEL, ROW, COLUMN) if axis not in layer.dense_axes)]
    sizes = {CHANNEL: layer.sources[0].map.shape[CHANNEL], ROW: layer.kernel[0], COLUMN: layer.kernel[1]}
    return matrix.T.reshape(-1, *(sizes[axis] for axis in order)).transpose(0, *(np.argsort(order) + 1))


def _affine(node: Node, operands: Sequence[np.ndarray]) -> tuple[np.ndarray | float, np.ndarray | float]:
    """The node as a scale and an offset."""
    with np.errstate(all="ignore"):
        if isinstance(node.op, ops.BatchNorm):
            gain, offset, mean, variance = operands
            scale = gain / np.sqrt(variance + node.op.epsilon)
            return scale, offset - mean * scale
        (constant,) = operands
        if node.op.label == "Sub":
            return (-1, constant) if node.inputs[0].constant else (1, -constant)
        if node.op.label == "Add":
            return 1, constant
        return constant if node.op.label == "Mul" else 1 / constant, 0
