"""The fixed-point arithmetic in NumPy, on whole maps. It knows nothing of lanes, tiles or memory, and checks the C."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hwprof.hls.design import MAX_VALUE, MIN_VALUE
from hwprof.hls.lowering.layers import NO_CHANNEL, Layer, Source, Template
from hwprof.hls.lowering.maps import CHANNEL, COLUMN, ROW, Map
from hwprof.hls.quantise.fixed_point import FixedLayer, FixedNetwork

Maps = Mapping[Map, np.ndarray]
# The axes of `_windows` that run through one window.
_TAP_AXES = (4, 5)


def emulate(fixed: FixedNetwork, inputs: Maps) -> Iterator[np.ndarray]:
    """Yields each layer's result in turn, as the 16-bit values of its map."""
    last_reader = {read: fixed_layer for fixed_layer in fixed.layers for read in fixed_layer.layer.reads}
    maps = dict(inputs)
    for fixed_layer in fixed.layers:
        result = _finish(fixed_layer, _sums(fixed_layer, maps))
        maps[fixed_layer.layer.result.map] = result
        # Only the maps that are still to be read stay in memory.
        maps = {key: values for key, values in maps.items() if last_reader.get(key) is not fixed_layer}
        yield result


def _sums(fixed: FixedLayer, maps: Maps) -> np.ndarray:
    """Returns the layer's 64-bit sums, before its bias and its rounding."""
    layer = fixed.layer
    first_source = maps[layer.sources[0].map]
    windows = [_windows(layer, source, maps[source.map], fixed.rounding.fill) for source in layer.sources]
    weights = [values.astype(np.int64) for values in fixed.weights]
    match layer.template:
        case Template.CONVOLUTION | Template.DEPTHWISE:
            return _convolve(windows[0], weights[0], layer.groups)
        case Template.ROUTING:
            return _route(layer, windows, weights)
        case Template.SUM:
            scaled = [
                source_windows.sum(_TAP_AXES, np.int64) * factors[:, None, None]
                for source_windows, factors in zip(windows, weights, strict=True)
            ]
            return np.sum(scaled, axis=0)
        case Template.AVERAGE:
            return _average(layer, windows[0], reciprocals=weights[0])
        case Template.MAXIMUM:
            return windows[0].max(_TAP_AXES).astype(np.int64)
        case Template.ARGMAX:
            return first_source.argmax(CHANNEL, keepdims=True)
        case Template.CORRELATION:
            assert layer.operand
            return _correlate(first_source, maps[layer.operand], disparities=layer.result.map.shape[CHANNEL])
        case Template.PRODUCT | Template.GATE:
            assert layer.operand
            return first_source.astype(np.int64) * maps[layer.operand]


def _windows(layer: Layer, source: Source, values: np.ndarray, fill: int) -> np.ndarray:
    """Returns every window over a source, as images, channels, the result's rows and columns, and the window's."""
    spans = [(size - 1) * step + 1 for size, step in zip(layer.kernel, layer.dilation, strict=True)]
    pads = [(0, 0), (0, 0)]
    crops = []
    for axis, start, stride, span in zip((ROW, COLUMN), (source.top, source.left), layer.stride, spans, strict=True):
        end = start + (layer.result.map.shape[axis] - 1) * stride + span
        before = max(-start, 0)
        after = max(end - values.shape[axis], 0)
        pads.append((before, after))
        crops.append(slice(start + before, end + before))
    area = np.pad(values, pads, constant_values=fill)[:, :, crops[0], crops[1]]
    every_window = sliding_window_view(area, spans, (ROW, COLUMN))
    return every_window[:, :, :: layer.stride[0], :: layer.stride[1], :: layer.dilation[0], :: layer.dilation[1]]


def _convolve(windows: np.ndarray, weights: np.ndarray, groups: int) -> np.ndarray:
    """Returns a convolution's sums. Each tap is multiplied in doubles, which suit BLAS and hold its sums exactly."""
    images, _, rows, columns = windows.shape[:4]
    sums = np.zeros((images, groups, len(weights) // groups, rows * columns), np.int64)
    for tap in np.ndindex(weights.shape[2:]):
        pixels = np.ascontiguousarray(windows[..., *tap], float).reshape(images, groups, -1, rows * columns)
        matrix = np.ascontiguousarray(weights[..., *tap], float).reshape(groups, -1, weights.shape[1])
        np.add(sums, matrix @ pixels, out=sums, dtype=np.int64, casting="unsafe")
    return sums.reshape(images, -1, rows, columns)


def _route(layer: Layer, windows: Sequence[np.ndarray], weights: Sequence[np.ndarray]) -> np.ndarray:
    sums = np.zeros(layer.result.map.shape, np.int64)
    for source, source_windows, weight in zip(layer.sources, windows, weights, strict=True):
        channels = np.array(source.channels)
        routed = channels != NO_CHANNEL
        pixels = source_windows[..., 0, 0]
        sums[:, routed] += pixels[:, channels[routed]].astype(np.int64) * weight
    return sums


def _average(layer: Layer, windows: np.ndarray, reciprocals: np.ndarray) -> np.ndarray:
    assert layer.counted
    ones = np.ones((1, 1, *layer.counted.map.shape[ROW:]), np.int64)
    counts = _windows(layer, layer.counted, ones, fill=0).sum(_TAP_AXES)
    return windows.sum(_TAP_AXES, np.int64) * reciprocals[counts]


def _correlate(left: np.ndarray, right: np.ndarray, disparities: int) -> np.ndarray:
    """Returns each left pixel's products with the right pixels before it. Those outside the frame repeat column 0."""
    images, _, rows, width = left.shape
    columns = np.arange(width)
    matched = np.maximum(columns - np.arange(disparities)[:, None], 0)
    scores = np.zeros((images, disparities, rows, width), np.int64)
    for image, row in np.ndindex(images, rows):
        products = left[image, :, row].T.astype(float) @ right[image, :, row].astype(float)
        scores[image, :, row] = products[columns, matched]
    return scores


def _finish(fixed: FixedLayer, sums: np.ndarray) -> np.ndarray:
    """Returns the layer's result: it adds the bias, rounds halves up, saturates and activates."""
    rounding = fixed.rounding
    bias = fixed.bias.astype(np.int64)[:, None, None] * 2**rounding.bias_shift
    divisor = 2**rounding.shift
    values = ((sums + bias + divisor // 2) // divisor).clip(rounding.low, rounding.high)
    if fixed.layer.has_curve:
        values = _interpolate(rounding.curve, values)
    return values.astype(np.int16)


def _interpolate(curve: np.ndarray, values: np.ndarray) -> np.ndarray:
    knots = np.linspace(MIN_VALUE, MAX_VALUE + 1, len(curve))
    return np.floor(np.interp(values, knots, curve) + 0.5)
