"""Operators that move or relabel data."""

from dataclasses import dataclass
from math import prod

from hwprof.graph.ops.base import Op, Shape, Shapes, require

# Stands for the second and later results of an opaque operator, which cost nothing more.
FURTHER_RESULT = "Result"
# Passes an operator's result on, and reads the weights or scales that the network computes for that operator.
COMPUTED_OPERANDS = "ComputedOperands"
# Opaque operators that do the same work as a kind that is sampled.
_PRICED_AS = {
    **dict.fromkeys(("And", "Cast", "Equal", "Expand", "Greater", "GreaterOrEqual", "IsNaN"), "elementwise"),
    **dict.fromkeys(("Less", "LessOrEqual", "Not", "Or", "Where", "Xor", "DequantizeLinear"), "elementwise"),
    **dict.fromkeys((FURTHER_RESULT, COMPUTED_OPERANDS), "reshape"),
}


@dataclass(frozen=True)
class Constant(Op):
    """A stored operand. Only a scalar keeps its `value`; the rest are weights."""

    family = "constant"
    shape: Shape
    value: float | None = None
    dtype: str = "float32"

    def output_shape(self, inputs: Shapes) -> Shape:
        return self.shape

    def output_dtype(self, input_dtype: str) -> str:
        return self.dtype

    def weight_shapes(self, inputs: Shapes) -> dict[str, Shape]:
        return {"value": self.shape} if self.value is None else {}


@dataclass(frozen=True)
class Reshape(Op):
    family = "reshape"
    shape: Shape

    def output_shape(self, inputs: Shapes) -> Shape:
        require(prod(self.shape) == prod(inputs[0]), f"{inputs[0]} cannot be reshaped to {self.shape}")
        return self.shape


@dataclass(frozen=True)
class Transpose(Op):
    family = "transpose"
    order: Shape

    def output_shape(self, inputs: Shapes) -> Shape:
        require(sorted(self.order) == list(range(len(inputs[0]))), f"{self.order} does not permute {inputs[0]}")
        return tuple(inputs[0][axis] for axis in self.order)


@dataclass(frozen=True)
class Concat(Op):
    family = "concat"
    axis: int = 1

    def output_shape(self, inputs: Shapes) -> Shape:
        others = {(shape[: self.axis], shape[self.axis + 1 :]) for shape in inputs}
        require(len(others) == 1, f"shapes {list(inputs)} cannot be joined on axis {self.axis}")
        before, after = others.pop()
        return (*before, sum(shape[self.axis] for shape in inputs), *after)


@dataclass(frozen=True)
class Slice(Op):
    """A crop: `range(start, stop, step)` of every axis."""

    family = "slice"
    starts: Shape
    stops: Shape
    steps: Shape

    def output_shape(self, inputs: Shapes) -> Shape:
        require(all(stop <= size for stop, size in zip(self.stops, inputs[0], strict=True)), "a crop leaves its input")
        return tuple(len(range(*bounds)) for bounds in zip(self.starts, self.stops, self.steps, strict=True))


@dataclass(frozen=True)
class Pad(Op):
    family = "pad"
    before: Shape
    after: Shape
    mode: str = "constant"
    value: float = 0.0

    def output_shape(self, inputs: Shapes) -> Shape:
        return tuple(map(sum, zip(inputs[0], self.before, self.after, strict=True)))


@dataclass(frozen=True)
class ChannelShuffle(Op):
    family = "shuffle"
    groups: int

    def output_shape(self, inputs: Shapes) -> Shape:
        require(inputs[0][1] % self.groups == 0, f"{self.groups} groups do not divide {inputs[0][1]} channels")
        return inputs[0]


@dataclass(frozen=True)
class Resize(Op):
    family = "resize"
    shape: Shape
    mode: str = "nearest"
    coordinates: str = "asymmetric"

    def output_shape(self, inputs: Shapes) -> Shape:
        return self.shape


@dataclass(frozen=True)
class Gather(Op):
    family = "gather"
    axis: int = 0

    def output_shape(self, inputs: Shapes) -> Shape:
        table, indices = inputs
        return table[: self.axis] + indices + table[self.axis + 1 :]


@dataclass(frozen=True)
class Opaque(Op):
    """An ONNX operator of which only the result's shape is known."""

    onnx_type: str
    shape: Shape
    dtype: str

    @property
    def label(self) -> str:
        return self.onnx_type

    def kind(self, inputs: Shapes) -> str:
        return _PRICED_AS.get(self.onnx_type) or f"onnx:{self.onnx_type}"

    def output_shape(self, inputs: Shapes) -> Shape:
        return self.shape

    def output_dtype(self, input_dtype: str) -> str:
        return self.dtype
