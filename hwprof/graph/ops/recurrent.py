"""Operators that go through a sequence step by step."""

from dataclasses import dataclass, replace
from math import prod

from hwprof.graph.ops.base import Op, Shape, Shapes, require

# How many matrices of each cell multiply its input, and as many again its state.
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


@dataclass(frozen=True)
class Recurrent(Op):
    """One recurrent layer, from (steps, batch, features) to (steps, directions, batch, units), as in ONNX.

    With `in_int8`, it is ONNX Runtime's dynamically quantised form, which hwprof reads and does not write.
    """

    cell: str  # "LSTM", "GRU" or "RNN"
    units: int
    directions: int = 1
    bias: bool = True
    in_int8: bool = False

    @property
    def label(self) -> str:
        return self.cell

    @property
    def gates(self) -> int:
        return _GATES[self.cell]

    def kind(self, inputs: Shapes) -> str:
        return "recurrent_8bit" if self.in_int8 else "recurrent"

    def output_shape(self, inputs: Shapes) -> Shape:
        require(len(inputs[0]) == 3, f"a recurrent layer needs steps, a batch and features, not {inputs[0]}")
        steps, batch, _ = inputs[0]
        return (steps, self.directions, batch, self.units)

    def weight_shapes(self, inputs: Shapes) -> dict[str, Shape]:
        rows = self.gates * self.units
        shapes: dict[str, Shape] = {
            "weight": (self.directions, rows, inputs[0][2]),
            "recurrence": (self.directions, rows, self.units),
        }
        if self.bias:
            shapes["bias"] = (self.directions, 2 * rows)
        return shapes

    def macs(self, inputs: Shapes, output: Shape) -> int:
        return prod(output) * self.gates * (inputs[0][2] + self.units)

    def rescaled(self, old: Shape, new: Shape, width: float) -> Op:
        require(not self.in_int8, "a quantised recurrent layer cannot be written again")
        return replace(self, units=max(round(self.units * width), 1))


@dataclass(frozen=True)
class CumSum(Op):
    """The running sum along an axis."""

    family = "cumsum"
    axis: int


@dataclass(frozen=True)
class STFT(Op):
    """The one-sided spectra of a real signal's frames, from (batch, samples, 1) to (batch, frames, bins, 2).

    A frame has `length` samples, and starts `step` samples after the one before.
    """

    family = "stft"
    length: int
    step: int

    def output_shape(self, inputs: Shapes) -> Shape:
        batch, samples = inputs[0][:2]
        require(0 < self.length <= samples and self.step > 0, f"frames of {self.length} do not fit {samples} samples")
        return (batch, (samples - self.length) // self.step + 1, self.length // 2 + 1, 2)
