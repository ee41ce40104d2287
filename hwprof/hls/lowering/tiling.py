"""Cuts a layer into tiles of pixels, and each tile's work into terms.

A term adds one block of a source's channels, under one part of the window, to one block of the result's.
"""

from functools import lru_cache
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from hwprof.hls.design import Design
from hwprof.hls.lowering.layers import Layer, Pair, Source, Template, UnfitError
from hwprof.hls.lowering.maps import CHANNEL, COLUMN, IMAGE, ROW

MOST_STEPS = 1 << 22
MATRIX_TEMPLATES = (Template.CONVOLUTION, Template.ROUTING, Template.CORRELATION)
# These read a stretch of one row of their operand with each tile.
ROW_TEMPLATES = (Template.CORRELATION, Template.PRODUCT)
# Rough cycles, only for comparing tile shapes. A program must not change when the cycle model is recalibrated.
_BURST, _PIPELINE = 75, 20


class Terms(NamedTuple):
    """One entry for each term, in running order. Its part of the window starts at `first_row` and `first_column`."""

    source: np.ndarray
    source_block: np.ndarray
    target_block: np.ndarray
    first_row: np.ndarray
    first_column: np.ndarray
    rows: np.ndarray
    columns: np.ndarray

    @property
    def first(self) -> np.ndarray:
        return np.diff(self.target_block, prepend=-1) > 0

    @property
    def last(self) -> np.ndarray:
        return np.roll(self.first, -1)


class Tiled(NamedTuple):
    """`size` is the result's rows and columns. Where pixels do not mix, every map counts as one long row."""

    layer: Layer
    size: Pair
    source_sizes: list[Pair]
    tile: Pair
    terms: Terms

    @property
    def tiles(self) -> int:
        return self.layer.result.map.shape[IMAGE] * _pieces(self.size, self.tile)

    @property
    def steps(self) -> int:
        return self.tiles * len(self.terms.source)


def tile_layer(layer: Layer, design: Design) -> Tiled:
    shapes = [layer.result.map.shape, *(source.map.shape for source in layer.sources)]
    sizes = [(shape[ROW], shape[COLUMN]) for shape in shapes]
    in_place = len(set(sizes)) == 1 and not any(source.top or source.left for source in layer.sources)
    if in_place and layer.kernel == layer.stride == (1, 1) and layer.template != Template.CORRELATION:
        sizes = [(1, prod(size)) for size in sizes]
    if layer.template == Template.AVERAGE and prod(layer.kernel) >= design.tile:
        raise UnfitError([f"The window of {layer.file_names[0]!r} needs a --tile above {prod(layer.kernel)}."])
    tile, part = _choose(layer.template, sizes[0], layer.kernel, layer.stride, layer.dilation, design)
    pairs = _block_pairs(layer, design)
    if shapes[0][IMAGE] * _pieces(sizes[0], tile) * _pieces(layer.kernel, part) * len(pairs) > MOST_STEPS:
        problem = f"{layer.file_names[0]!r} takes more than {MOST_STEPS:,} steps, which is the limit."
        raise UnfitError([f"{problem} Raise --lanes or --tile, or use a smaller input."])
    grid = np.meshgrid(range(len(pairs)), *map(np.arange, (0, 0), layer.kernel, part), indexing="ij")
    pair, row, column = (entries.ravel() for entries in grid)
    rows, columns = np.minimum(part[0], layer.kernel[0] - row), np.minimum(part[1], layer.kernel[1] - column)
    target, source, block = pairs[pair].T
    return Tiled(layer, sizes[0], sizes[1:], tile, Terms(source, block, target, row, column, rows, columns))


def stored_vectors(tiled: Tiled, design: Design) -> np.ndarray:
    """For each term, its vectors of weights. The bias follows those of a block's last term."""
    layer, terms = tiled.layer, tiled.terms
    shared = {Template.SUM: 1, Template.AVERAGE: prod(layer.kernel) + 1}.get(layer.template, 0)
    return terms.rows * terms.columns * _tap_vectors(layer.template, design) + shared + terms.last * layer.has_bias


def _tap_vectors(template: Template, design: Design) -> int:
    """The vectors of stored weights for each position of the window."""
    return {Template.CONVOLUTION: design.lanes, Template.ROUTING: design.lanes, Template.DEPTHWISE: 1}.get(template, 0)


def _pieces(whole: Pair, part: Pair) -> int:
    return ceil(whole[0] / part[0]) * ceil(whole[1] / part[1])


def _evened(size: int, most: int) -> int:
    return ceil(size / ceil(size / most))


def _cuts(size: int) -> list[int]:
    """Sizes of equal pieces, from the whole down to one, about a third apart."""
    return sorted({_evened(size, ceil(size * 0.75**power)) for power in range(3 * size.bit_length() + 1)}, reverse=True)


@lru_cache(maxsize=4096)
def _choose(
    template: Template, size: Pair, kernel: Pair, stride: Pair, dilation: Pair, design: Design
) -> tuple[Pair, Pair]:
    """The tile and the part of the window that fit the buffers, and keep the slowest stage shortest."""
    beats, costs = design.vector_beats, {}
    pixels = design.tile - (design.lanes - 1) * (template == Template.CORRELATION)
    for part in [(rows, kernel[1]) for rows in _cuts(kernel[0])] + [(1, columns) for columns in _cuts(kernel[1])[1:]]:
        taps, reach = prod(part), [(count - 1) * step + 1 for count, step in zip(part, dilation, strict=True)]
        if (weights := taps * _tap_vectors(template, design) + 1) > design.tile:
            continue
        for width in _cuts(size[1]):
            patch_width = (width - 1) * stride[1] + reach[1]
            most_rows = 1 if template in ROW_TEMPLATES else (design.patch // patch_width - reach[0]) // stride[0] + 1
            if (height := min(most_rows, pixels // width)) < 1:
                continue
            height = _evened(size[0], height)
            load = ((height - 1) * stride[0] + reach[0]) * (_BURST + patch_width * beats)
            compute = taps * (height * width + (design.lanes + _PIPELINE) * (template in MATRIX_TEMPLATES))
            step = max(load, compute, _BURST + weights * beats) + _PIPELINE
            costs[(height, width), part] = _pieces(size, (height, width)) * _pieces(kernel, part) * step
    return min(costs, key=costs.__getitem__)


def _block_pairs(layer: Layer, design: Design) -> np.ndarray:
    """Rows of the result's block, the source, and the source's block, in order."""
    targets = np.arange(design.blocks(layer.result.map.shape[CHANNEL]))
    pairs = np.vstack(
        [np.insert(_blocks_read(layer, source, targets, design), 1, at, 1) for at, source in enumerate(layer.sources)]
    )
    # A block of added zeros reads nothing, but must still be written.
    idle = np.setdiff1d(targets, pairs[:, 0])
    pairs = np.vstack([pairs, np.column_stack([idle, 0 * idle, 0 * idle])])
    return pairs[np.argsort(pairs[:, 0], kind="stable")]


def _blocks_read(layer: Layer, source: Source, targets: np.ndarray, design: Design) -> np.ndarray:
    lanes, depth, channels = design.lanes, source.map.shape[CHANNEL], layer.result.map.shape[CHANNEL]
    if layer.template == Template.ROUTING:
        picked = np.array(source.channels)
        return np.unique(np.column_stack([np.arange(channels), picked])[picked >= 0] // lanes, axis=0)
    if layer.template not in (*MATRIX_TEMPLATES, Template.ARGMAX):
        return np.column_stack([targets, targets])
    first_group = targets * lanes // (channels // layer.groups)
    last_group = (np.minimum((targets + 1) * lanes, channels) - 1) // (channels // layer.groups)
    starts = first_group * (depth // layer.groups) // lanes
    counts = ((last_group + 1) * (depth // layer.groups) - 1) // lanes + 1 - starts
    blocks = np.arange(counts.sum()) + np.repeat(starts - np.cumsum(counts) + counts, counts)
    return np.column_stack([np.repeat(targets, counts), blocks])
