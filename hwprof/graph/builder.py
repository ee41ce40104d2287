"""Builds a graph node by node, and has shorthands for the common operators on images."""

from functools import lru_cache
from operator import attrgetter

from hwprof.graph import ops
from hwprof.graph.graph import Graph, Node, Tensor, from_fields, layer_of
from hwprof.graph.ops import Op, Shape

_shape_of = attrgetter("shape")


class GraphBuilder:
    """Collects a graph's inputs and nodes in running order, and works out every shape."""

    def __init__(self) -> None:
        self.inputs: list[Tensor] = []
        self.nodes: list[Node] = []

    def input(self, name: str, shape: Shape, dtype: str = "float32") -> Tensor:
        """Adds an input of the graph, and returns it."""
        self.inputs.append(Tensor(name, shape, dtype))
        return self.inputs[-1]

    def add(
        self,
        op: Op,
        *inputs: Tensor,
        name: str | None = None,
        sources: tuple[str, ...] = (),
        shares: str | None = None,
    ) -> Tensor:
        """Adds a node, and returns its result, which has the node's name.

        `sources` and `shares` are those of `Node`. It raises `ShapeError` if the operator does not fit its inputs.
        """
        layer = layer_of(op, tuple(map(_shape_of, inputs)))
        name = name or f"n{len(self.nodes)}"
        dtype = op.output_dtype(inputs[0].dtype if inputs else "")
        constant = not inputs
        output = from_fields(Tensor, (name, layer.output, dtype, constant, ()))
        self.nodes.append(from_fields(Node, (name, layer, inputs, output, sources, shares)))
        return output

    def build(self, *outputs: Tensor) -> Graph:
        """Returns the graph so far, with these outputs."""
        return Graph(tuple(self.inputs), tuple(self.nodes), outputs)


@lru_cache(maxsize=4096)
def conv2d(
    channels: int,
    kernel: int | tuple[int, int],
    stride: int = 1,
    *,
    groups: int = 1,
    dilation: int = 1,
    valid: bool = False,
    bias: bool = True,
) -> ops.Conv:
    """Returns a convolution that is padded to keep the image's size at stride 1, or with `valid` is not padded."""
    window = (kernel, kernel) if isinstance(kernel, int) else kernel
    pads = tuple(0 if valid else dilation * (size - 1) // 2 for size in window)
    return ops.Conv(
        kernel=window,
        stride=(stride, stride),
        pads=pads + pads,
        dilation=(dilation, dilation),
        channels=channels,
        groups=groups,
        bias=bias,
    )


def pool2d(function: str, kernel: int, stride: int) -> ops.Pool:
    """Returns a "Max" or "Average" pool that is padded by half its window."""
    pad = (kernel - 1) // 2
    return ops.Pool(
        kernel=(kernel, kernel), stride=(stride, stride), pads=(pad,) * 4, dilation=(1, 1), function=function
    )


def crop(shape: Shape, margins: Shape) -> ops.Slice:
    """Returns the slice that cuts `margins[axis]` from both ends of every axis."""
    stops = tuple(size - margin for size, margin in zip(shape, margins, strict=True))
    return ops.Slice(starts=margins, stops=stops, steps=(1,) * len(shape))
