"""The fixed-point arithmetic in NumPy, on whole maps. It knows nothing of lanes, tiles or memory, and checks the C."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hwprof.hls.codegen.descriptors import Rounding
from hwprof.hls.lowering.layers import Layer, Source, Template
from hwprof.hls.lowering.maps import CHANNEL, ROW, Map
from hwprof.hls.quantise.fixed_point import LOWEST, FixedLayer, FixedNetwork

Maps = Mapping[Map, np.ndarray]


def emulate(fixed: FixedNetwork, inputs: Maps) -> Iterator[np.ndarray]:
    """Each layer's result, in turn."""
    last_reader = {read: step for step in fixed.layers for read in step.layer.reads}
    maps = dict(inputs)
    for step in fixed.layers:
        maps[step.layer.result.map] = result = _finish(step, _sums(step, maps))
        maps = {known: values for known, values in maps.items() if last_reader.get(known) is not step}
        yield result


def _sums(step: FixedLayer, maps: Maps) -> np.ndarray:
    layer = step.layer
    first = maps[layer.sources[0].map]
    windows = [_windows(layer, source, maps[source.map], step.rounding.fill) for source in layer.sources]
    weights = [values.astype(np.int64) for values in step.weights]
    match layer.template:
        case Template.CONVOLUTION | Template.DEPTHWISE:
            return _convolve(windows[0], weights[0], layer.groups)
        case Template.ROUTING:
            sums = np.zeros(layer.result.map.shape, np.int64)
            for source, window, weight in zip(layer.sources, windows, weights, strict=True):
                picked = np.array(source.channels)
                sums[:, picked >= 0] += window[..., 0, 0][:, picked[picked >= 0]].astype(np.int64) * weight
            return sums
        case Template.SUM:
            return np.sum(
                [w.sum((4, 5), np.int64) * k[:, None, None] for w, k in zip(windows, weights, strict=True)], 0
            )
        case Template.AVERAGE if layer.counted:
            counted = np.ones((1, 1, *layer.counted.map.shape[ROW:]), np.int64)
            return windows[0].sum((4, 5), np.int64) * weights[0][_windows(layer, layer.counted, counted, 0).sum((4, 5))]
        case Template.MAXIMUM:
            return windows[0].max((4, 5)).astype(np.int64)
        case Template.ARGMAX:
            return first.argmax(CHANNEL, keepdims=True)
    assert layer.operand
    if layer.template == Template.CORRELATION:
        return _correlate(first, maps[layer.operand], layer.result.map.shape[CHANNEL])
    return first.astype(np.int64) * maps[layer.operand]


def _windows(layer: Layer, source: Source, values: np.ndarray, fill: int) -> np.ndarray:
    """Images, channels, the result's rows and columns, and the window's."""
    spans = [(size - 1) * step + 1 for size, step in zip(layer.kernel, layer.dilation, strict=True)]
    pads, cuts = [(0, 0), (0, 0)], []
    for axis, start in enumerate((source.top, source.left)):
        end = start + (layer.result.map.shape[ROW + axis] - 1) * layer.stride[axis] + spans[axis]
        pads.append((max(-start, 0), max(end - values.shape[ROW + axis], 0)))
        cuts.append(slice(start + pads[-1][0], end + pads[-1][0]))
    area = np.pad(values, pads, constant_values=fill)[:, :, cuts[0], cuts[1]]
    steps = (slice(None, None, step) for step in (*layer.stride, *layer.dilation))
    return sliding_window_view(area, spans, (2, 3))[:, :, *steps]


def _convolve(windows: np.ndarray, weights: np.ndarray, groups: int) -> np.ndarray:
    """In doubles, which BLAS multiplies and which hold one tap's integers exactly."""
    images, _, rows, columns = windows.shape[:4]
    sums = np.zeros((images, groups, len(weights) // groups, rows * columns), np.int64)
    for tap in np.ndindex(weights.shape[2:]):
        pixels = np.ascontiguousarray(windows[..., *tap], float).reshape(images, groups, -1, rows * columns)
        matrix = np.ascontiguousarray(weights[..., *tap], float).reshape(groups, -1, weights.shape[1])
        np.add(sums, matrix @ pixels, out=sums, dtype=np.int64, casting="unsafe")
    return sums.reshape(images, -1, rows, columns)


def _correlate(left: np.ndarray, right: np.ndarray, disparities: int) -> np.ndarray:
    images, _, rows, width = left.shape
    columns = np.arange(width)
    matched = np.maximum(columns - np.arange(disparities)[:, None], 0)
    scores = np.zeros((images, disparities, rows, width), np.int64)
    for image, row in np.ndindex(images, rows):
        products = left[image, :, row].T.astype(float) @ right[image, :, row].astype(float)
        scores[image, :, row] = products[columns, matched]
    return scores


def _finish(step: FixedLayer, sums: np.ndarray) -> np.ndarray:
    rounding = step.rounding
    sums = sums + step.bias.astype(np.int64)[:, None, None] * 2**rounding.bias_shift + 2**rounding.shift // 2
    values = (sums // 2**rounding.shift).clip(rounding.low, rounding.high)
    return (_interpolate(rounding, values) if step.layer.has_curve else values).astype(np.int16)


def _interpolate(rounding: Rounding, values: np.ndarray) -> np.ndarray:
    knots = np.linspace(LOWEST, -LOWEST, len(rounding.curve))
    return np.floor(np.interp(values, knots, rounding.curve) + 0.5)
