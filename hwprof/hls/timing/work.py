"""What the engine's loops and ports do in each step of a layer. These counts are exact."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from hwprof.hls.codegen.descriptors import LAYER_FIELDS, TERM_FIELDS, term_words
from hwprof.hls.design import CURVE_SEGMENTS, Design
from hwprof.hls.lowering.layers import Template
from hwprof.hls.lowering.maps import IMAGE
from hwprof.hls.lowering.tiling import MATRIX_TEMPLATES, ROW_TEMPLATES, Tiled

# A step is fetched, loaded, computed and stored in four turns of the loop, beside its neighbours.
STAGES = 4


class Work(NamedTuple):
    """The arrays have an entry for each step. `patch_beats` and `result_beats` are those of one row."""

    design: Design
    template: Template
    curve_words: int
    patch_rows: np.ndarray
    patch_beats: np.ndarray
    weight_beats: np.ndarray
    taps: np.ndarray
    pixels: np.ndarray
    result_rows: np.ndarray
    result_beats: np.ndarray

    @property
    def finished_pixels(self) -> np.ndarray:
        return self.pixels * (self.result_rows > 0)

    def trips(self) -> dict[str, int]:
        """How often the body of each of the C's loops runs, by label. Unrolled loops are left out."""
        steps, matrix, argmax = len(self.taps), self.template in MATRIX_TEMPLATES, self.template == Template.ARGMAX
        taps, products = self.taps.sum(), (self.taps * self.pixels).sum()
        counts = {
            "layers": 1,
            "descriptor_words": len(LAYER_FIELDS),
            "curve_words": self.curve_words,
            "steps": steps + STAGES - 1,
            "term_words": steps * len(TERM_FIELDS),
            "patch_rows": self.patch_rows.sum(),
            "patch_beats": (self.patch_rows * self.patch_beats).sum(),
            "weight_beats": self.weight_beats.sum(),
            "taps": taps * matrix,
            "matrix_rows": taps * self.design.lanes * matrix,
            "matrix_pixels": products * matrix,
            "lanewise_taps": products * (not matrix and not argmax),
            "argmax_pixels": products * argmax,
            "finish_pixels": self.finished_pixels.sum(),
            "result_rows": self.result_rows.sum(),
            "result_beats": (self.result_rows * self.result_beats).sum(),
        }
        return {label: int(count) for label, count in counts.items()}

    def bytes_moved(self) -> dict[str, int]:
        """By port."""
        trips, beat = self.trips(), 2 * self.design.beat_lanes
        return {
            "program": 4 * (trips["descriptor_words"] + trips["curve_words"] + trips["term_words"]),
            "weights": beat * trips["weight_beats"],
            "maps_in": beat * trips["patch_beats"],
            "maps_out": beat * trips["result_beats"],
        }


def count_work(tiled: Tiled, design: Design) -> Work:
    layer, term = tiled.layer, term_words(tiled, design, defaultdict(int), 0)
    starts = np.meshgrid(
        range(layer.result.map.shape[IMAGE]), *map(np.arange, (0, 0), tiled.size, tiled.tile), indexing="ij"
    )
    y, x = (start.reshape(-1, 1) for start in starts[1:])
    height, width = np.minimum(tiled.tile[0], tiled.size[0] - y), np.minimum(tiled.tile[1], tiled.size[1] - x)

    def inside(axis: int, start: np.ndarray, size: np.ndarray, offset: str, taps: str, limit: str) -> np.ndarray:
        first = start * layer.stride[axis] + term[offset]
        end = first + (size - 1) * layer.stride[axis] + (term[taps] - 1) * layer.dilation[axis] + 1
        return np.maximum(np.minimum(end, term[limit]) - np.maximum(first, 0), 0)

    columns = inside(1, x, width, "left", "columns", "source_width")
    rows = inside(0, y, height, "top", "rows", "source_height") * (columns > 0)
    weights = term["weight_count"]
    if layer.template in ROW_TEMPLATES:
        behind = (design.lanes - 1) * (layer.template == Template.CORRELATION)
        start = x - term["first_index"]
        weights = np.maximum(start + width - np.maximum(start - behind, 0), 1)
    beats, taps = design.vector_beats, term["rows"] * term["columns"]
    counts = rows, columns * beats, weights * beats, taps, height * width, height * term["last"], width * beats
    return Work(design, layer.template, CURVE_SEGMENTS * layer.has_curve, *map(np.ravel, np.broadcast_arrays(*counts)))
