"""Feature maps in DDR, and tensors as views of them. Transposes and flattening change only the view."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations
from math import prod
from typing import NamedTuple

import numpy as np

from hwprof.graph.ops import Shape

IMAGE, CHANNEL, ROW, COLUMN = range(4)
# For each rank, the axis of a map that each axis of a tensor stands for.
CHANNELS_FIRST = {0: (), 1: (1,), 2: (0, 1), 3: (0, 1, 3), 4: (0, 1, 2, 3)}
CHANNELS_LAST = CHANNELS_FIRST | {3: (0, 3, 1), 4: (0, 2, 3, 1)}


class Map(NamedTuple):
    """`shape` is images, channels, rows, columns."""

    name: str
    shape: Shape

    def image_vectors(self, lanes: int) -> int:
        return -(-self.shape[CHANNEL] // lanes) * self.shape[ROW] * self.shape[COLUMN]

    def vectors(self, lanes: int) -> int:
        return self.shape[IMAGE] * self.image_vectors(lanes)


class View(NamedTuple):
    """For each axis of a tensor, the axes of the map that it runs through. Axes of size one are left out."""

    map: Map
    axes: tuple[Shape, ...]

    @classmethod
    def of(cls, map: Map, axes: Iterable[Sequence[int]]) -> "View":
        return cls(map, tuple(tuple(axis for axis in group if map.shape[axis] > 1) for group in axes))

    @classmethod
    def laid_out(cls, name: str, shape: Shape, layout: Shape) -> "View":
        return cls.of(Map(name, on_map_axes(shape, layout, 1)), [(axis,) for axis in layout])

    @property
    def shape(self) -> Shape:
        return tuple(prod(self.map.shape[axis] for axis in group) for group in self.axes)

    @property
    def order(self) -> list[int]:
        """Transposing the map by this and reshaping it gives the tensor."""
        used = [axis for group in self.axes for axis in group]
        return used + [axis for axis in range(4) if axis not in used]

    def has_layout(self, layout: Shape) -> bool:
        return self == View.of(self.map, [(axis,) for axis in layout])

    def transposed(self, order: Shape) -> "View":
        return View(self.map, tuple(self.axes[axis] for axis in order))

    def reshaped(self, shape: Shape) -> "View | None":
        """None if that would split an axis of the map."""
        waiting, groups = self.order, []
        for size in shape:
            group: list[int] = []
            while waiting and prod(self.map.shape[axis] for axis in group) < size:
                group.append(waiting.pop(0))
            groups.append(group)
        view = View.of(self.map, groups)
        return view if view.shape == shape else None

    def tensor(self, values: np.ndarray) -> np.ndarray:
        return values.transpose(self.order).reshape(self.shape)

    def map_values(self, tensor: np.ndarray) -> np.ndarray:
        return tensor.reshape([self.map.shape[axis] for axis in self.order]).transpose(np.argsort(self.order))


def shared_layouts(views: Sequence[View]) -> Iterator[Shape]:
    """The layouts that all the views have, the usual ones first."""
    if (rank := len(views[0].axes)) in CHANNELS_FIRST:
        for layout in (CHANNELS_FIRST[rank], CHANNELS_LAST[rank], *permutations(range(4), rank)):
            if all(view.has_layout(layout) for view in views):
                yield layout


def on_map_axes(values: Sequence[int], layout: Shape, default: int) -> Shape:
    """From one value for each axis of a tensor to one for each axis of its map."""
    return tuple(values[layout.index(axis)] if axis in layout else default for axis in range(4))
