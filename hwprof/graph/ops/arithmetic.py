"""Operators that compute without a sliding window."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING

from hwprof.graph.ops.base import QUANTISED, Op, Shape, Shapes, broadcast, require

if TYPE_CHECKING:
    from hwprof.graph.graph import Tensor

# A few rows stream the weights once. This many or more reuse them, and are bound by compute.
_FEWEST_PROJECTION_ROWS = 8


@dataclass(frozen=True)
class Dense(Op):
    """A product of the last axis with stored weights, for any number of rows."""

    features: int
    bias: bool = True

    def kind(self, inputs: Shapes) -> str:
        rows = prod(inputs[0][:-1])
        return "dense" if rows < _FEWEST_PROJECTION_ROWS else "projection"

    def output_shape(self, inputs: Shapes) -> Shape:
        return (*inputs[0][:-1], self.features)

    def weight_shapes(self, inputs: Shapes) -> dict[str, Shape]:
        shapes: dict[str, Shape] = {"weight": (inputs[0][-1], self.features)}
        if self.bias:
            shapes["bias"] = (self.features,)
        return shapes

    def macs(self, inputs: Shapes, output: Shape) -> int:
        return prod(output) * inputs[0][-1]


@dataclass(frozen=True)
class CompressedDense(Dense):
    """A dense layer on floats, whose weights are stored in `bits` bits and are expanded in every call.

    With `int8_products`, the file lets the runtime round the floats, and multiply in 8 bits.
    """

    bits: int = 8
    int8_products: bool = False

    @property
    def label(self) -> str:
        return f"Dense{self.bits}Bit"

    def kind(self, inputs: Shapes) -> str:
        return f"{super().kind(inputs)}_{self.bits}bit"


@dataclass(frozen=True)
class MatMul(Op):
    """A matrix product of two operands, by NumPy's rules for vectors and batches."""

    family = "matmul"

    def output_shape(self, inputs: Shapes) -> Shape:
        left, right = inputs
        depth = right[-2] if len(right) > 1 else right[0]
        require(left[-1] == depth, f"shapes {left} and {right} cannot be multiplied")
        rows = left[-2:-1]
        columns = right[-1:] if len(right) > 1 else ()
        return broadcast(left[:-2], right[:-2]) + rows + columns

    def macs(self, inputs: Shapes, output: Shape) -> int:
        return prod(output) * inputs[0][-1]


@dataclass(frozen=True)
class Activation(Op):
    """A function of one tensor, by its ONNX name.

    `parameters` holds Clip's bounds, or the values of the function's attributes as `activations.py` lists them. A
    Swish has one only if it multiplies the input of its sigmoid by a factor.
    """

    family = "elementwise"
    function: str
    parameters: tuple[float, ...] = ()

    @property
    def label(self) -> str:
        return self.function

    def fusion_role(self, operands: Sequence["Tensor"]) -> str | None:
        return "activation:" + self.function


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

    def fusion_role(self, operands: Sequence["Tensor"]) -> str | None:
        """Returns "affine" if an operand is stored, "merge" for a residual addition, and else "gate"."""
        first, second = operands
        if first.constant or second.constant:
            return "affine"
        return "merge" if self.function == "Add" and first.shape == second.shape else "gate"


@dataclass(frozen=True)
class Quantize(Op):
    """Rounds to 8 bits. A layer that reads the result runs in int8, weights included."""

    family = "quantize"

    def output_dtype(self, input_dtype: str) -> str:
        return QUANTISED


@dataclass(frozen=True)
class Softmax(Op):
    """A softmax along one axis. It also stands for ONNX's LogSoftmax."""

    family = "softmax"
    axis: int


@dataclass(frozen=True)
class Reduce(Op):
    """A reduction over `axes`, global pooling included. With `keep`, those axes stay, with size 1."""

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
    """The index of the largest value along an axis. With `keep`, that axis stays, with size 1."""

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
        batch, _, height, width = left
        return (batch, height, width, self.disparities)

    def macs(self, inputs: Shapes, output: Shape) -> int:
        return prod(output) * inputs[0][1]


def _reduced(shape: Shape, axes: Shape, keep: bool) -> Shape:
    if keep:
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)
