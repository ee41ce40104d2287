"""What every operator defines, and the shape arithmetic that operators share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from hwprof.errors import ShapeError

if TYPE_CHECKING:
    from hwprof.graph.graph import Tensor

Shape = tuple[int, ...]
Shapes = Sequence[Shape]
# The data type of real numbers held in 8 bits, which ONNX spells as a QuantizeLinear and a DequantizeLinear.
QUANTISED = "qint8"
# The labels of ReLU and of Clip, which is how ONNX spells ReLU6.
RECTIFIERS = ("Relu", "Clip")


@dataclass(frozen=True)
class Op:
    """An operator with its attributes. Images are laid out as batch, channels, height, width.

    The defaults describe an operator without weights whose result is like its first input. A subclass sets `family`
    to its kind, or overrides `kind` if that depends on its attributes or inputs.
    """

    family: ClassVar[str]

    @property
    def label(self) -> str:
        """The name shown to users."""
        return type(self).__name__

    @property
    def is_rectifier(self) -> bool:
        """Whether it is a ReLU or a Clip, which quantisers merge into the rounding of the layer before."""
        return self.label in RECTIFIERS

    def kind(self, inputs: Shapes) -> str:
        """Returns the name of the group of operators that share one latency regressor."""
        return self.family

    def output_shape(self, inputs: Shapes) -> Shape:
        """Returns the shape of the result, or raises `ShapeError` if the inputs do not fit."""
        return inputs[0]

    def output_dtype(self, input_dtype: str) -> str:
        """Returns the data type of the result, given that of the first input."""
        return "float32" if input_dtype == QUANTISED else input_dtype

    def weight_shapes(self, inputs: Shapes) -> dict[str, Shape]:
        """Returns the shapes of the stored arrays, by role ("weight", "bias" and so on), in ONNX's layout."""
        return {}

    def macs(self, inputs: Shapes, output: Shape) -> int:
        """Returns the multiply-accumulates of a convolution or matrix product. Other operators count none."""
        return 0

    def fusion_role(self, operands: Sequence["Tensor"]) -> str | None:
        """Returns its name in fusion rules, or None if that is its kind.

        Runtimes fuse some types of element-wise operators, pads and pools, and not others. Predictor files store
        these names.
        """
        return None

    def rescaled(self, old: Shape, new: Shape, width: float) -> "Op":
        """Returns the operator for a first input of shape `new` in place of `old`, with `width` times the channels."""
        return self


def require(condition: bool, problem: str) -> None:
    """Raises `ShapeError` unless the condition holds."""
    if not condition:
        raise ShapeError(problem)


def broadcast(first: Shape, second: Shape) -> Shape:
    """Returns the shape to which two shapes broadcast, by NumPy's rule."""
    if first == second:
        return first
    rank = max(len(first), len(second))
    padded_first = (1,) * (rank - len(first)) + first
    padded_second = (1,) * (rank - len(second)) + second
    pairs = list(zip(padded_first, padded_second, strict=True))
    require(all(a == b or 1 in (a, b) for a, b in pairs), f"shapes {first} and {second} do not broadcast")
    return tuple(b if a == 1 else a for a, b in pairs)
