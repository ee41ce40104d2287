"""What every operator defines."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from hwprof.errors import ShapeError

Shape = tuple[int, ...]
Shapes = Sequence[Shape]
# Real numbers held in 8 bits, which ONNX spells as a QuantizeLinear and a DequantizeLinear.
QUANTISED = "qint8"


@dataclass(frozen=True)
class Op:
    """An operator with its attributes. Images are laid out as batch, channels, height, width."""

    family: ClassVar[str]

    @property
    def label(self) -> str:
        """The name shown to users."""
        return type(self).__name__

    def kind(self, inputs: Shapes) -> str:
        """The group of operators that share one latency regressor."""
        return self.family

    def output_shape(self, inputs: Shapes) -> Shape:
        return inputs[0]

    def output_dtype(self, input_dtype: str) -> str:
        return "float32" if input_dtype == QUANTISED else input_dtype

    def weight_shapes(self, inputs: Shapes) -> dict[str, Shape]:
        """The stored arrays, by role, in ONNX's layout."""
        return {}

    def macs(self, inputs: Shapes, output: Shape) -> int:
        """Multiply-accumulates of convolutions and matrix products; other operators count none."""
        return 0


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise ShapeError(problem)


def broadcast(first: Shape, second: Shape) -> Shape:
    if first == second:
        return first
    rank = max(len(first), len(second))
    pairs = list(zip((1,) * (rank - len(first)) + first, (1,) * (rank - len(second)) + second, strict=True))
    require(all(a == b or 1 in (a, b) for a, b in pairs), f"shapes {first} and {second} do not broadcast")
    return tuple(b if a == 1 else a for a, b in pairs)
