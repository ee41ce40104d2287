"""A convolution's predicted latency over its input and output channels, as in FastStereoNet's Figure G.1."""

from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from hwprof.graph.builder import GraphBuilder, conv2d
from hwprof.graph.graph import Graph
from hwprof.predictors.features import describe_all
from hwprof.predictors.model.latency import LatencyModel

# The height and width of the convolution's input.
SIDE = 56
_CHANNELS = range(8, 257, 8)
_TICKS = range(64, 257, 64)
# A predictor covers the surface if it covers the convolutions with these numbers of channels on both sides.
_CHECKED_CHANNELS = (64, 256)


@dataclass(frozen=True)
class Surface:
    """The predicted latency of a 3×3 convolution for each pair of channel counts.

    Attributes:
        latency_ms: A row for each number of output channels, and a column for each number of input channels.
        covered: Whether the predictor's table has such kernels.
    """

    latency_ms: np.ndarray
    covered: bool


def channel_surface(latency_model: LatencyModel) -> Surface:
    """Returns the latencies of the convolution's kernel alone, without the call and the transfers."""
    in_context = []
    for outputs in _CHANNELS:
        for inputs in _CHANNELS:
            kernels, context, _ = latency_model.split(_convolution(inputs, outputs))
            in_context.append((max(kernels, key=lambda kernel: kernel.macs), context))
    latency_ms, _ = latency_model.times([kernel for kernel, _ in in_context], describe_all(in_context))
    covered = all(latency_model.covers(_convolution(channels, channels)) for channels in _CHECKED_CHANNELS)
    return Surface(latency_ms.reshape(len(_CHANNELS), -1), covered)


def surface_figure(surface: Surface) -> Figure:
    """Returns the surface as a heat map."""
    figure = Figure(layout="constrained")
    axes = figure.add_subplot(xlabel="input channels", ylabel="output channels", title="Predicted, not measured")
    shown = axes.pcolormesh(list(_CHANNELS), list(_CHANNELS), surface.latency_ms, cmap="YlOrBr", vmin=0)
    axes.set(xticks=_TICKS, yticks=_TICKS)
    figure.colorbar(shown, label="predicted latency (ms)")
    return figure


def _convolution(inputs: int, outputs: int) -> Graph:
    builder = GraphBuilder()
    image = builder.input("image", (1, inputs, SIDE, SIDE))
    return builder.build(builder.add(conv2d(outputs, 3), image))
