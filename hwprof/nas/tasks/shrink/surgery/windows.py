"""The sliding window of a convolution or a pool, with its padding spelled out."""

from collections.abc import Sequence
from typing import NamedTuple

import onnx

from hwprof.nas.tasks.shrink.surgery.model import attribute


class Window(NamedTuple):
    """Each field has an entry for each spatial axis. `pads` are those before and after it."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: list[tuple[int, int]]


def window_of(node: onnx.NodeProto, kernel: Sequence[int], source: Sequence[int], result: Sequence[int]) -> Window:
    """Returns a node's window, given the spatial sizes of its input and of its result."""
    rank = len(kernel)
    strides = tuple(attribute(node, "strides", [1] * rank))
    dilations = tuple(attribute(node, "dilations", [1] * rank))
    stated = attribute(node, "pads", [0] * rank)
    automatic = attribute(node, "auto_pad")
    pads = []
    for axis in range(rank):
        reach = (result[axis] - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1
        needed = max(reach - source[axis], 0)
        before = {b"SAME_UPPER": needed // 2, b"SAME_LOWER": needed - needed // 2}.get(automatic, stated[axis])
        pads.append((before, max(needed - before, 0)))
    return Window(tuple(kernel), strides, dilations, pads)
