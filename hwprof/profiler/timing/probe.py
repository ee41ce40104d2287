"""The probe: a small fixed network whose time shows whether the device is disturbed."""

from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder, conv2d
from hwprof.graph.graph import Graph

_BLOCKS = 4
# Each layer's channels, kernel size and groups.
_INVERTED_BOTTLENECK = ((96, 1, 1), (96, 3, 96), (24, 1, 1))


def probe_graph(batch: int = 1) -> Graph:
    """Returns the probe. Tables hold its times, so it must never change.

    It is heavy on arithmetic, and its feature maps outgrow a core's own cache, so another program slows it at least as
    much as it slows real networks.
    """
    builder = GraphBuilder()
    x = builder.input("image", (batch, 16, 56, 56))
    for channels, kernel, groups in _INVERTED_BOTTLENECK * _BLOCKS:
        x = builder.add(conv2d(channels, kernel, groups=groups), x)
        x = builder.add(ops.Activation("Relu"), x)
    return builder.build(builder.add(ops.Reduce("Mean", (2, 3)), x))
