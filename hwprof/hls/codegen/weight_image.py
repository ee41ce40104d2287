"""The weights as they lie in DDR: each term's vectors, in running order."""

from collections.abc import Iterator

import numpy as np

from hwprof.hls.lowering.layers import Template
from hwprof.hls.lowering.maps import CHANNEL
from hwprof.hls.lowering.plan import Plan
from hwprof.hls.lowering.tiling import Tiled
from hwprof.hls.quantise.fixed_point import FixedLayer, FixedNetwork


def weight_image(plan: Plan, fixed: FixedNetwork) -> np.ndarray:
    lanes = plan.design.lanes
    parts = [part for pair in zip(plan.layers, fixed.layers, strict=True) for part in _vectors(*pair, lanes)]
    return np.concatenate([np.zeros(0, np.int16), *(part.ravel() for part in parts)]).astype("<i2")


def _vectors(tiled: Tiled, fixed: FixedLayer, lanes: int) -> Iterator[np.ndarray]:
    layer = tiled.layer
    for source, block, target, row, column, rows, columns, last in np.column_stack(
        [*tiled.terms, tiled.terms.last]
    ).tolist():
        part = slice(row, row + rows), slice(column, column + columns)
        if layer.template in (Template.CONVOLUTION, Template.ROUTING):
            # The matrix is a shift register, so its last row goes in first.
            yield _matrices(fixed, source, target, block, part, lanes).transpose(2, 3, 0, 1)[:, :, ::-1]
        elif layer.template == Template.DEPTHWISE:
            yield _block(fixed.weights[0][:, 0, *part], target, lanes).transpose(1, 2, 0)
        elif layer.template == Template.SUM:
            yield _block(fixed.weights[source], target, lanes)
        elif layer.template == Template.AVERAGE:
            yield np.repeat(fixed.weights[0], lanes)
        if last and layer.has_bias:
            yield _block(fixed.bias, target, lanes)


def _block(values: np.ndarray, index: int, lanes: int) -> np.ndarray:
    """The channels of one block, with zeros in the spare lanes."""
    block, chosen = np.zeros((lanes, *values.shape[1:]), values.dtype), values[index * lanes : (index + 1) * lanes]
    block[: len(chosen)] = chosen
    return block


def _matrices(
    fixed: FixedLayer, source: int, target: int, block: int, part: tuple[slice, slice], lanes: int
) -> np.ndarray:
    """Output lanes, input lanes, rows and columns."""
    layer, weights = fixed.layer, fixed.weights[source]
    channels = layer.result.map.shape[CHANNEL]
    outputs, inputs = np.arange(target * lanes, min((target + 1) * lanes, channels)), block * lanes + np.arange(lanes)
    if layer.template == Template.ROUTING:
        picked = np.array(layer.sources[source].channels[target * lanes : (target + 1) * lanes])
        return _block((picked[:, None] == inputs)[:, :, None, None] * weights, 0, lanes)
    depth = weights.shape[1]
    in_group = inputs - (outputs // (channels // layer.groups) * depth)[:, None]
    connected = (in_group >= 0) & (in_group < depth)
    return _block(weights[:, :, *part][outputs[:, None], in_group * connected] * connected[:, :, None, None], 0, lanes)
