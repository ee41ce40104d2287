"""The probe: a small fixed network whose time shows whether the device is disturbed."""

from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder, conv2d
from hwprof.graph.graph import Graph

_BLOCKS = 4
# Each layer's channels, kernel size and groups.
_INVERTED_BOTTLENECK = ((96, 1, 1), (96, 3, 96), (24, 1, 1))


def probe_graph(batch: int = 1) -> Graph:
    """It computes, and its maps outgrow a core's own cache, so a neighbour slows it at least as much as real networks.

    Tables hold its times, so it must never change.
    """
    builder = GraphBuilder()
    x = builder.input("image", (batch, 16, 56, 56))
    for channels, kernel, groups in _INVERTED_BOTTLENECK * _BLOCKS:
        x = builder.add(ops.Activation("Relu"), builder.add(conv2d(channels, kernel, groups=groups), x))
    return builder.build(builder.add(ops.Reduce("Mean", (2, 3)), x))
