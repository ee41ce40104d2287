"""Normalisations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from hwprof.graph.ops.base import Op, Shape, Shapes, require

if TYPE_CHECKING:
    from hwprof.graph.graph import Tensor


@dataclass(frozen=True)
class BatchNorm(Op):
    """Batch normalisation with stored statistics, as at inference."""

    family = "elementwise"
    epsilon: float = 1e-5

    def weight_shapes(self, inputs: Shapes) -> dict[str, Shape]:
        return dict.fromkeys(("scale", "bias", "mean", "variance"), inputs[0][1:2])

    def fusion_role(self, operands: Sequence["Tensor"]) -> str | None:
        return "affine"


@dataclass(frozen=True)
class LayerNorm(Op):
    """Normalises every axis from `axis` on, then scales and shifts."""

    family = "layernorm"
    axis: int
    epsilon: float = 1e-5

    def weight_shapes(self, inputs: Shapes) -> dict[str, Shape]:
        return dict.fromkeys(("scale", "bias"), inputs[0][self.axis :])


@dataclass(frozen=True)
class RmsNorm(Op):
    """Divides by the root mean square over every axis from `axis` on, then scales. It counts as a layer norm."""

    family = "layernorm"
    axis: int
    epsilon: float = 1e-5

    def weight_shapes(self, inputs: Shapes) -> dict[str, Shape]:
        return {"scale": inputs[0][self.axis :]}


@dataclass(frozen=True)
class GroupNorm(Op):
    """Normalises each group of an image's channels, then scales and shifts. One channel a group is instance norm."""

    family = "groupnorm"
    groups: int
    epsilon: float = 1e-5

    def output_shape(self, inputs: Shapes) -> Shape:
        require(inputs[0][1] % self.groups == 0, f"{self.groups} groups do not divide {inputs[0][1]} channels")
        return inputs[0]

    def weight_shapes(self, inputs: Shapes) -> dict[str, Shape]:
        return dict.fromkeys(("scale", "bias"), inputs[0][1:2])

    def rescaled(self, old: Shape, new: Shape, width: float) -> Op:
        return replace(self, groups=new[1]) if self.groups == old[1] else self


@dataclass(frozen=True)
class LRN(Op):
    """Local response normalisation over `size` neighbouring channels. The fields are ONNX's attributes."""

    family = "lrn"
    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    bias: float = 1.0
