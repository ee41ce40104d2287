"""Operators that compute without a sliding window."""

from dataclasses import dataclass
from math import prod

from hwprof.graph.ops.base import QUANTISED, Op, Shape, Shapes, broadcast, require


@dataclass(frozen=True)
class Dense(Op):
    """A product of the last axis with stored weights, for any number of rows."""

    features: int
    bias: bool = True

    def kind(self, inputs: Shapes) -> str:
        # A few rows stream the weights once; many rows reuse them, and are bound by compute.
        return "dense" if prod(inputs[0][:-1]) < 8 else "projection"

    def output_shape(self, inputs: Shapes) -> Shape:
        return (*inputs[0][:-1], self.features)

    def weight_shapes(self, inputs: Shapes) -> dict[str, Shape]:
        weight: dict[str, Shape] = {"weight": (inputs[0][-1], self.features)}
        return weight | {"bias": (self.features,)} if self.bias else weight

    def macs(self, inputs: Shapes, output: Shape) -> int:
        return prod(output) * inputs[0][-1]


@dataclass(frozen=True)
class MatMul(Op):
    family = "matmul"

    def output_shape(self, inputs: Shapes) -> Shape:
        left, right = inputs
        require(left[-1] == right[max(len(right) - 2, 0)], f"shapes {left} and {right} cannot be multiplied")
        columns = right[-1:] if len(right) > 1 else ()
        return broadcast(left[:-2], right[:-2]) + left[-2:-1] + columns

    def macs(self, inputs: Shapes, output: Shape) -> int:
        return prod(output) * inputs[0][-1]


@dataclass(frozen=True)
class Activation(Op):
    """A function of one tensor, by its ONNX name. `parameters` holds Clip's bounds, or alpha and beta."""

    family = "elementwise"
    function: str
    parameters: tuple[float, ...] = ()

    @property
    def label(self) -> str:
        return self.function


@dataclass(frozen=True)
class Binary(Op):
    """A broadcasting function of two tensors, by its ONNX name."""

    family = "elementwise"
    function: str

    @property
    def label(self) -> str:
        return self.function

    def output_shape(self, inputs: Shapes) -> Shape:
        return broadcast(*inputs)


@dataclass(frozen=True)
class BatchNorm(Op):
    family = "elementwise"
    epsilon: float = 1e-5

    def weight_shapes(self, inputs: Shapes) -> dict[str, Shape]:
        return dict.fromkeys(("scale", "bias", "mean", "variance"), inputs[0][1:2])


@dataclass(frozen=True)
class Quantize(Op):
    """Rounds to 8 bits. A layer that reads the result runs in int8, weights included."""

    family = "quantize"

    def output_dtype(self, input_dtype: str) -> str:
        return QUANTISED


@dataclass(frozen=True)
class LayerNorm(Op):
    """Normalises every axis from `axis` on, then scales and shifts."""

    family = "layernorm"
    axis: int
    epsilon: float = 1e-5

    def weight_shapes(self, inputs: Shapes) -> dict[str, Shape]:
        return dict.fromkeys(("scale", "bias"), inputs[0][self.axis :])


@dataclass(frozen=True)
class LRN(Op):
    family = "lrn"
    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    bias: float = 1.0


@dataclass(frozen=True)
class Softmax(Op):
    family = "softmax"
    axis: int


@dataclass(frozen=True)
class Reduce(Op):
    family = "reduce"
    function: str  # "Mean", "Sum", "Max" and so on
    axes: Shape
    keep: bool = True

    @property
    def label(self) -> str:
        return f"Reduce{self.function}"

    def output_shape(self, inputs: Shapes) -> Shape:
        return _reduced(inputs[0], self.axes, self.keep)


@dataclass(frozen=True)
class ArgMax(Op):
    family = "argmax"
    axis: int
    keep: bool = False

    def output_shape(self, inputs: Shapes) -> Shape:
        return _reduced(inputs[0], (self.axis,), self.keep)

    def output_dtype(self, input_dtype: str) -> str:
        return "int64"


@dataclass(frozen=True)
class Correlation(Op):
    """Stereo matching scores: out[n, y, x, d] = left[n, :, y, x] · right[n, :, y, max(x - d, 0)].

    Matches beyond the frame repeat the border's score, so an argmax never prefers them.
    """

    family = "correlation"
    disparities: int

    def output_shape(self, inputs: Shapes) -> Shape:
        left, right = inputs
        require(left == right and len(left) == 4, f"correlation needs two equal image shapes, not {left} and {right}")
        return (left[0], left[2], left[3], self.disparities)

    def macs(self, inputs: Shapes, output: Shape) -> int:
        return prod(output) * inputs[0][1]


def _reduced(shape: Shape, axes: Shape, keep: bool) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keep or axis not in axes)
