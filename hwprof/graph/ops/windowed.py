"""Operators that slide a window over the spatial axes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import gcd, prod
from typing import TYPE_CHECKING

from hwprof.graph.ops.base import Op, Shape, Shapes, require

if TYPE_CHECKING:
    from hwprof.graph.graph import Tensor

# A convolution with fewer output channels than this keeps them when its network is made wider or narrower.
_FEWEST_SCALED_CHANNELS = 8


@dataclass(frozen=True)
class Windowed(Op):
    """The base of convolutions and pools.

    `pads` lists the leading padding of every spatial axis, then the trailing, as ONNX does.
    """

    kernel: Shape
    stride: Shape
    pads: Shape
    dilation: Shape

    def axes(self, shape: Shape) -> list[tuple[int, int, int, int, int]]:
        """Returns for each spatial axis of the input: its size, the window's span, the stride, and the two pads."""
        rank = len(self.kernel)
        require(len(shape) == rank + 2, f"a {rank}-dimensional window does not fit an input of shape {shape}")
        require(min(self.kernel + self.stride + self.dilation) > 0, "kernel, stride and dilation must be positive")
        spans = [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilation, strict=True)]
        return list(zip(shape[2:], spans, self.stride, self.pads[:rank], self.pads[rank:], strict=True))

    def positions(self, shape: Shape, ceil: bool = False) -> Shape:
        """Returns how many positions the window takes along each spatial axis. `ceil` is ONNX's `ceil_mode`."""
        counts = []
        for size, span, stride, before, after in self.axes(shape):
            travel = size + before + after - span
            if ceil:
                count = (travel + stride - 1) // stride + 1
                # Rounding up never adds a window that starts in the trailing padding.
                if (count - 1) * stride >= size + before:
                    count -= 1
            else:
                count = travel // stride + 1
            counts.append(count)
        require(min(counts) > 0, f"window {self.kernel} is larger than its input {shape}")
        return tuple(counts)


@dataclass(frozen=True)
class Conv(Windowed):
    """A convolution to `channels` output channels."""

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
        shapes = {"weight": (self.channels, inputs[0][1] // self.groups, *self.kernel)}
        if self.bias:
            shapes["bias"] = (self.channels,)
        return shapes

    def macs(self, inputs: Shapes, output: Shape) -> int:
        return prod(output) * prod(self.kernel) * (inputs[0][1] // self.groups)

    def rescaled(self, old: Shape, new: Shape, width: float) -> Op:
        if self.kind([old]) == "depthwise":
            return replace(self, channels=new[1], groups=new[1])
        return _widened(self, new[1], width)


@dataclass(frozen=True)
class ConvTranspose(Windowed):
    """A transposed convolution to `channels` output channels."""

    family = "deconv"
    channels: int
    output_padding: Shape
    groups: int = 1
    bias: bool = True

    def output_shape(self, inputs: Shapes) -> Shape:
        sizes = []
        for (size, span, stride, before, after), extra in zip(self.axes(inputs[0]), self.output_padding, strict=True):
            sizes.append((size - 1) * stride + span - before - after + extra)
        return (inputs[0][0], self.channels, *sizes)

    def weight_shapes(self, inputs: Shapes) -> dict[str, Shape]:
        shapes = {"weight": (inputs[0][1], self.channels // self.groups, *self.kernel)}
        if self.bias:
            shapes["bias"] = (self.channels,)
        return shapes

    def macs(self, inputs: Shapes, output: Shape) -> int:
        return prod(inputs[0]) * prod(self.kernel) * (self.channels // self.groups)

    def rescaled(self, old: Shape, new: Shape, width: float) -> Op:
        return _widened(self, new[1], width)


@dataclass(frozen=True)
class Pool(Windowed):
    """Max or average pooling. `ceil` and `count_pads` are ONNX's `ceil_mode` and `count_include_pad`."""

    family = "pool"
    function: str  # "Max" or "Average"
    ceil: bool = False
    count_pads: bool = False

    @property
    def label(self) -> str:
        return f"{self.function}Pool"

    def output_shape(self, inputs: Shapes) -> Shape:
        return (*inputs[0][:2], *self.positions(inputs[0], self.ceil))

    def fusion_role(self, operands: Sequence["Tensor"]) -> str | None:
        return "halving" if self.function == "Max" and self.kernel == self.stride == (2, 2) else None

    def rescaled(self, old: Shape, new: Shape, width: float) -> Op:
        covers_whole_image = self.kernel == old[2:]
        return replace(self, kernel=new[2:]) if covers_whole_image else self


def _widened(op: Conv | ConvTranspose, input_channels: int, width: float) -> Op:
    """Returns a convolution with `width` times the output channels, in as many of its groups as still divide them."""
    channels = op.channels if op.channels < _FEWEST_SCALED_CHANNELS else round(op.channels * width)
    return replace(op, channels=channels, groups=gcd(op.groups, channels, input_channels))
