"""A convolution's predicted latency over its input and output channels, as in FastStereoNet's Figure G.1."""

from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from hwprof.graph.builder import GraphBuilder, conv2d
from hwprof.graph.graph import Graph
from hwprof.predictors.features import describe_all
from hwprof.predictors.model.latency import LatencyModel

SIDE = 56
_CHANNELS = range(8, 257, 8)


@dataclass(frozen=True)
class Surface:
    """`latency_ms` has a row for each number of output channels. It is `covered` if the table has such kernels."""

    latency_ms: np.ndarray
    covered: bool


def channel_surface(latency_model: LatencyModel) -> Surface:
    """Of the kernel alone, without the call and the transfers."""
    splits = [latency_model.split(_convolution(inputs, outputs)) for outputs in _CHANNELS for inputs in _CHANNELS]
    found = [(max(kernels, key=lambda kernel: kernel.macs), context) for kernels, context, _ in splits]
    latency_ms = latency_model.times([kernel for kernel, _ in found], describe_all(found))[0]
    covered = all(latency_model.covers(_convolution(channels, channels)) for channels in (64, _CHANNELS[-1]))
    return Surface(latency_ms.reshape(len(_CHANNELS), -1), covered)


def surface_figure(surface: Surface) -> Figure:
    figure = Figure(layout="constrained")
    axes = figure.add_subplot(xlabel="input channels", ylabel="output channels", title="Predicted, not measured")
    shown = axes.pcolormesh(list(_CHANNELS), list(_CHANNELS), surface.latency_ms, cmap="YlOrBr", vmin=0)
    axes.set(xticks=_CHANNELS[7::8], yticks=_CHANNELS[7::8])
    figure.colorbar(shown, label="predicted latency (ms)")
    return figure


def _convolution(inputs: int, outputs: int) -> Graph:
    builder = GraphBuilder()
    return builder.build(builder.add(conv2d(outputs, 3), builder.input("image", (1, inputs, SIDE, SIDE))))
