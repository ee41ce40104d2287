"""Operators that read or write at computed positions."""

from dataclasses import dataclass

from hwprof.graph.ops.base import Op, Shape, Shapes, require


@dataclass(frozen=True)
class Gather(Op):
    """Picks entries along one axis of its first operand, at the indices in its second."""

    family = "gather"
    axis: int = 0

    def output_shape(self, inputs: Shapes) -> Shape:
        table, indices = inputs
        return table[: self.axis] + indices + table[self.axis + 1 :]


@dataclass(frozen=True)
class GatherElements(Op):
    """Picks one element for each index in its second operand, along one axis of its first."""

    family = "gather_elements"
    axis: int

    def output_shape(self, inputs: Shapes) -> Shape:
        return inputs[1]


@dataclass(frozen=True)
class GatherND(Op):
    """Picks one block for each row of coordinates in its second operand. Both share their first `batch_axes`."""

    family = "gather_nd"
    batch_axes: int = 0

    def output_shape(self, inputs: Shapes) -> Shape:
        table, indices = inputs
        return indices[:-1] + table[self.batch_axes + indices[-1] :]


@dataclass(frozen=True)
class ScatterElements(Op):
    """A copy of its first operand, with its third written along one axis, at the indices in its second."""

    family = "scatter_elements"
    axis: int


@dataclass(frozen=True)
class ScatterND(Op):
    """A copy of its first operand, with the blocks of its third written at the coordinates in its second."""

    family = "scatter_nd"


@dataclass(frozen=True)
class TopK(Op):
    """The `count` largest values along an axis, in order."""

    family = "topk"
    axis: int
    count: int

    def output_shape(self, inputs: Shapes) -> Shape:
        shape = inputs[0]
        require(self.count <= shape[self.axis], f"it picks {self.count} of only {shape[self.axis]} values")
        return (*shape[: self.axis], self.count, *shape[self.axis + 1 :])


@dataclass(frozen=True)
class GridSample(Op):
    """Reads an image at the positions in a grid. `mode` is "nearest", "linear" or "cubic"."""

    family = "grid_sample"
    mode: str = "linear"

    def output_shape(self, inputs: Shapes) -> Shape:
        image, grid = inputs
        require(len(image) == len(grid) and image[0] == grid[0], f"a grid of {grid} does not fit an image of {image}")
        return image[:2] + grid[1:-1]
