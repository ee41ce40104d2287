"""Feature maps in DDR, and tensors as views of them. Transposes and flattening change only the view.

A *layout* gives, for each axis of a tensor, the one axis of a map that it stands for.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations
from math import prod
from typing import NamedTuple

import numpy as np

from hwprof.graph.ops import Shape
from hwprof.hls.design import ceil_div

# The axes of every map.
IMAGE = 0
CHANNEL = 1
ROW = 2
COLUMN = 3
_MAP_AXES = (IMAGE, CHANNEL, ROW, COLUMN)

# The two usual layouts, by the tensor's rank.
CHANNELS_FIRST: dict[int, Shape] = {
    0: (),
    1: (CHANNEL,),
    2: (IMAGE, CHANNEL),
    3: (IMAGE, CHANNEL, COLUMN),
    4: (IMAGE, CHANNEL, ROW, COLUMN),
}
CHANNELS_LAST: dict[int, Shape] = CHANNELS_FIRST | {
    3: (IMAGE, COLUMN, CHANNEL),
    4: (IMAGE, ROW, COLUMN, CHANNEL),
}


class Map(NamedTuple):
    """A feature map: an array that the engine keeps in DDR, whose `shape` is always images, channels, rows, columns."""

    name: str
    shape: Shape

    def image_vectors(self, lanes: int) -> int:
        """Returns the vectors that one image of the map takes in memory."""
        return ceil_div(self.shape[CHANNEL], lanes) * self.shape[ROW] * self.shape[COLUMN]

    def vectors(self, lanes: int) -> int:
        """Returns the vectors that the whole map takes in memory."""
        return self.shape[IMAGE] * self.image_vectors(lanes)


class View(NamedTuple):
    """A tensor of the graph, seen as a map whose axes are reordered and merged. No data moves for it.

    `axes` has, for each axis of the tensor, the axes of the map that it runs through. Those of size one are left out.
    A flattened batch of images, for example, has `((IMAGE,), (CHANNEL, ROW, COLUMN))`.
    """

    map: Map
    axes: tuple[Shape, ...]

    @classmethod
    def of(cls, map: Map, axes: Iterable[Sequence[int]]) -> "View":
        """Returns the view with these `axes`, less those of size one."""
        return cls(map, tuple(tuple(axis for axis in group if map.shape[axis] > 1) for group in axes))

    @classmethod
    def laid_out(cls, name: str, shape: Shape, layout: Shape) -> "View":
        """Returns the view of a new map that holds a tensor of `shape` in `layout`."""
        return cls.of(Map(name, on_map_axes(shape, layout, default=1)), [(axis,) for axis in layout])

    @property
    def shape(self) -> Shape:
        """The tensor's shape."""
        return tuple(prod(self.map.shape[axis] for axis in group) for group in self.axes)

    @property
    def order(self) -> list[int]:
        """The order of the map's axes in the tensor: transposing the map by this and reshaping it gives the tensor."""
        used = [axis for group in self.axes for axis in group]
        return used + [axis for axis in _MAP_AXES if axis not in used]

    def has_layout(self, layout: Shape) -> bool:
        """Returns whether each axis of the tensor is the map's axis that `layout` names for it."""
        return self == View.of(self.map, [(axis,) for axis in layout])

    def transposed(self, order: Shape) -> "View":
        """Returns the view of the transposed tensor."""
        return View(self.map, tuple(self.axes[axis] for axis in order))

    def reshaped(self, shape: Shape) -> "View | None":
        """Returns the view of the reshaped tensor, or None if that would split an axis of the map."""
        remaining = self.order
        groups = []
        for size in shape:
            group: list[int] = []
            while remaining and prod(self.map.shape[axis] for axis in group) < size:
                group.append(remaining.pop(0))
            groups.append(group)
        view = View.of(self.map, groups)
        return view if view.shape == shape else None

    def tensor(self, values: np.ndarray) -> np.ndarray:
        """Returns the tensor, given the map's values."""
        return values.transpose(self.order).reshape(self.shape)

    def map_values(self, tensor: np.ndarray) -> np.ndarray:
        """Returns the map's values, given the tensor."""
        return tensor.reshape([self.map.shape[axis] for axis in self.order]).transpose(np.argsort(self.order))


def shared_layouts(views: Sequence[View]) -> Iterator[Shape]:
    """Yields the layouts that all the views have, the usual ones first."""
    rank = len(views[0].axes)
    if rank not in CHANNELS_FIRST:
        return
    for layout in (CHANNELS_FIRST[rank], CHANNELS_LAST[rank], *permutations(_MAP_AXES, rank)):
        if all(view.has_layout(layout) for view in views):
            yield layout


def on_map_axes(values: Sequence[int], layout: Shape, default: int) -> Shape:
    """Returns a value for each axis of a map, given one for each axis of its tensor. Unused axes get `default`."""
    return tuple(values[layout.index(axis)] if axis in layout else default for axis in _MAP_AXES)
