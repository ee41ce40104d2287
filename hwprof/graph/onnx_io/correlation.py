"""Writes a stereo correlation, which ONNX lacks, as tiled matrix products."""

from itertools import pairwise
from math import ceil
from typing import TYPE_CHECKING

import numpy as np

from hwprof.graph import ops

if TYPE_CHECKING:
    from hwprof.graph.onnx_io.writer import NodeWriter

# A correlation multiplies this many columns of the left image at a time.
_CORRELATION_TILE = 64
# A correlation whose products would have more elements than this goes in strips of rows.
_MOST_PRODUCT_ELEMENTS = 1 << 23


def write_correlation(writer: "NodeWriter", op: ops.Correlation, left: str, right: str) -> None:
    """Adds the nodes. A large frame goes in strips of rows, since its tensors would not fit the NCS2 all at once."""
    batch, _, height, width = writer.node.inputs[0].shape
    product_elements = batch * height * width * (_CORRELATION_TILE + op.disparities)
    strip_count = min(ceil(product_elements / _MOST_PRODUCT_ELEMENTS), height)
    if strip_count <= 1:
        _correlate_rows(writer, op, left, right, height)
        return
    strips = []
    for top, bottom in pairwise(height * index // strip_count for index in range(strip_count + 1)):
        left_rows = writer.cut(left, starts=[top], stops=[bottom], axes=[2])
        right_rows = writer.cut(right, starts=[top], stops=[bottom], axes=[2])
        strips.append(_correlate_rows(writer, op, left_rows, right_rows, bottom - top))
    writer.emit("Concat", *strips, axis=1)


def _correlate_rows(writer: "NodeWriter", op: ops.Correlation, left: str, right: str, height: int) -> str:
    """Multiplies each tile of left columns with the right columns that it can match, then cuts out the band.

    With the right columns reversed, a pixel's scores start one place earlier in each row of the product, so
    reading the product as rows that are one shorter lines them up.
    """
    batch, channels, _, width = writer.node.inputs[0].shape
    tile = min(_CORRELATION_TILE, width)
    starts = np.arange(0, width, tile)[:, None]  # The first column of each tile.
    reach = tile + op.disparities  # How many right columns each tile is multiplied with.
    products = batch * height * len(starts)

    def columns(features: str, indices: np.ndarray) -> str:
        """Gives one matrix of columns by channels for each product. `indices` has the columns for each tile."""
        pixels = writer.emit("Transpose", features, perm=[0, 2, 3, 1])
        picked = writer.emit("Gather", pixels, writer.literal(indices.clip(0, width - 1).ravel()), axis=2)
        return writer.reshape(picked, products, indices.shape[1], channels)

    tiles = columns(left, starts + np.arange(tile))
    windows = writer.emit("Transpose", columns(right, starts + tile - 1 - np.arange(reach)), perm=[0, 2, 1])
    scores = writer.reshape(writer.emit("MatMul", tiles, windows), products, tile * reach)
    band = writer.cut(scores, starts=[tile - 1], stops=[tile * reach - 1], axes=[1])
    rows = writer.reshape(band, batch, height, len(starts) * tile, reach - 1)
    return writer.cut(rows, starts=[0, 0], stops=[width, op.disparities], axes=[2, 3])
