"""Builds a graph node by node, working out every shape."""

from functools import lru_cache
from operator import attrgetter

from hwprof.graph import ops
from hwprof.graph.graph import Graph, Node, Tensor, layer_of
from hwprof.graph.ops import Op, Shape

_SHAPE = attrgetter("shape")


class GraphBuilder:
    """A node's output tensor has the node's name."""

    def __init__(self) -> None:
        self.inputs: list[Tensor] = []
        self.nodes: list[Node] = []

    def input(self, name: str, shape: Shape, dtype: str = "float32") -> Tensor:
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
        layer = layer_of(op, tuple(map(_SHAPE, inputs)))
        name = name or f"n{len(self.nodes)}"
        output = Tensor(name, layer.output, op.output_dtype(inputs[0].dtype if inputs else ""), not inputs)
        self.nodes.append(Node(name, layer, inputs, output, sources, shares))
        return output

    def build(self, *outputs: Tensor) -> Graph:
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
    """A convolution that keeps the image size at stride 1, unless `valid`."""
    size = (kernel, kernel) if isinstance(kernel, int) else kernel
    pads = tuple(0 if valid else dilation * (k - 1) // 2 for k in size)
    return ops.Conv(size, (stride, stride), pads * 2, (dilation, dilation), channels, groups, bias)


def pool2d(function: str, kernel: int, stride: int) -> ops.Pool:
    return ops.Pool((kernel, kernel), (stride, stride), ((kernel - 1) // 2,) * 4, (1, 1), function)


def crop(shape: Shape, margins: Shape) -> ops.Slice:
    """Cuts `margins[axis]` from both ends of every axis."""
    stops = tuple(size - margin for size, margin in zip(shape, margins, strict=True))
    return ops.Slice(margins, stops, (1,) * len(shape))
