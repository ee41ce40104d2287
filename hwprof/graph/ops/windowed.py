"""Operators that slide a window over the spatial axes."""

from dataclasses import dataclass
from math import prod

from hwprof.graph.ops.base import Op, Shape, Shapes, require


@dataclass(frozen=True)
class Windowed(Op):
    """`pads` lists the leading padding of every spatial axis, then the trailing, as ONNX does."""

    kernel: Shape
    stride: Shape
    pads: Shape
    dilation: Shape

    def axes(self, shape: Shape) -> list[tuple[int, int, int, int, int]]:
        """For each spatial axis: size, window span, stride, leading pad, trailing pad."""
        rank = len(self.kernel)
        require(len(shape) == rank + 2, f"a {rank}-dimensional window does not fit an input of shape {shape}")
        require(min(self.kernel + self.stride + self.dilation) > 0, "kernel, stride and dilation must be positive")
        spans = [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True)]
        return list(zip(shape[2:], spans, self.stride, self.pads[:rank], self.pads[rank:], strict=True))

    def positions(self, shape: Shape, ceil: bool = False) -> Shape:
        counts = []
        for size, span, stride, before, after in self.axes(shape):
            count = (size + before + after - span + (stride - 1) * ceil) // stride + 1
            # Rounding up never adds a window that starts in the trailing padding.
            counts.append(count - (ceil and (count - 1) * stride >= size + before))
        require(min(counts) > 0, f"window {self.kernel} is larger than its input {shape}")
        return tuple(counts)


@dataclass(frozen=True)
class Conv(Windowed):
    channels: int
    groups: int = 1
    bias: bool = True

    def kind(self, inputs: Shapes) -> str:
        if self.groups > 1:
            return "depthwise" if self.groups == inputs[0][1] == self.channels else "grouped"
        return "pointwise" if max(self.kernel) == 1 else "conv"

    def output_shape(self, inputs: Shapes) -> Shape:
        positions = self.positions(inputs[0])
        batch, channels = inputs[0][:2]
        require(
            self.groups > 0 and channels % self.groups == 0 and self.channels % self.groups == 0,
            f"{self.groups} groups do not divide {channels} input and {self.channels} output channels",
        )
        return (batch, self.channels, *positions)

    def weight_shapes(self, inputs: Shapes) -> dict[str, Shape]:
        weight = {"weight": (self.channels, inputs[0][1] // self.groups, *self.kernel)}
        return weight | {"bias": (self.channels,)} if self.bias else weight

    def macs(self, inputs: Shapes, output: Shape) -> int:
        return prod(output) * prod(self.kernel) * (inputs[0][1] // self.groups)


@dataclass(frozen=True)
class ConvTranspose(Windowed):
    family = "deconv"
    channels: int
    output_padding: Shape
    groups: int = 1
    bias: bool = True

    def output_shape(self, inputs: Shapes) -> Shape:
        axes = zip(self.axes(inputs[0]), self.output_padding, strict=True)
        sizes = ((size - 1) * step + span - before - after + extra for (size, span, step, before, after), extra in axes)
        return (inputs[0][0], self.channels, *sizes)

    def weight_shapes(self, inputs: Shapes) -> dict[str, Shape]:
        weight = {"weight": (inputs[0][1], self.channels // self.groups, *self.kernel)}
        return weight | {"bias": (self.channels,)} if self.bias else weight

    def macs(self, inputs: Shapes, output: Shape) -> int:
        return prod(inputs[0]) * prod(self.kernel) * (self.channels // self.groups)


@dataclass(frozen=True)
class Pool(Windowed):
    family = "pool"
    function: str  # "Max" or "Average"
    ceil: bool = False
    count_pads: bool = False

    @property
    def label(self) -> str:
        return f"{self.function}Pool"

    def output_shape(self, inputs: Shapes) -> Shape:
        return (*inputs[0][:2], *self.positions(inputs[0], self.ceil))
