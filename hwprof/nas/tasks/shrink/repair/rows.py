"""Turns a layer's activations into the rows of a regression: one for each of some pixels or tokens."""

from itertools import product

import numpy as np

from hwprof.nas.tasks.shrink.samples.padding import real_tokens
from hwprof.nas.tasks.shrink.surgery.layers import Layer
from hwprof.nas.tasks.shrink.surgery.model import Arrays, attribute
from hwprof.nas.tasks.shrink.surgery.windows import window_of

# Indices into all axes of some activations except that of the channels. The first is that of the call.
Places = tuple[np.ndarray, ...]


def choose_places(layer: Layer, values: np.ndarray, inputs: Arrays, most: int, rng: np.random.Generator) -> Places:
    """Returns up to `most` random places in a layer's source or result. None is a token of padding."""
    channels_last = _channels_last(layer, values)
    is_real = real_tokens(inputs, channels_last)
    usable = np.arange(channels_last[..., 0].size) if is_real is None else np.flatnonzero(is_real)
    chosen = usable if len(usable) <= most else np.sort(rng.choice(usable, most, replace=False))
    return np.unravel_index(chosen, channels_last.shape[:-1])


def rows_at(layer: Layer, values: np.ndarray, places: Places) -> np.ndarray:
    """Returns the channels of a layer's source or result at these places."""
    return _channels_last(layer, values)[places]


def patches_at(layer: Layer, source: np.ndarray, result: np.ndarray, places: Places) -> np.ndarray:
    """Returns what a layer reads for these places of its result, as rows × taps × input channels."""
    kernel = attribute(layer.node, "kernel_shape")
    if kernel is None:
        return rows_at(layer, source, places)[:, None]
    calls, entries, *pixels = places
    sides = source.shape[3:]
    window = window_of(layer.node, kernel, sides, result.shape[3:])
    taps = list(product(*map(range, kernel)))
    patches = np.empty((len(calls), len(taps), source.shape[2]), np.float32)
    for index, tap in enumerate(taps):
        read = [
            pixels[axis] * window.strides[axis] + offset * window.dilations[axis] - window.pads[axis][0]
            for axis, offset in enumerate(tap)
        ]
        inside = [along.clip(0, side - 1) for along, side in zip(read, sides, strict=True)]
        patches[:, index] = rows_at(layer, source, (calls, entries, *inside))
        patches[np.not_equal(read, inside).any(axis=0), index] = 0
    return patches


def _channels_last(layer: Layer, values: np.ndarray) -> np.ndarray:
    return np.moveaxis(values, layer.channel_axis + 1, -1)
