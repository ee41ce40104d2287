"""The program that drives the engine: a descriptor for each layer, then each layer's terms and curve."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hwprof.hls.design import CURVE_SEGMENTS, Design
from hwprof.hls.lowering.layers import Source, Template
from hwprof.hls.lowering.maps import CHANNEL, COLUMN, IMAGE, ROW
from hwprof.hls.lowering.tiling import Tiled, stored_vectors

# The words in their order, with the comments that the C gets.
LAYER_FIELDS = {
    "operation": "",
    "images": "the result's size",
    "height": "",
    "width": "",
    "tile_height": "",
    "tile_width": "",
    "stride_y": "",
    "stride_x": "",
    "dilation_y": "",
    "dilation_x": "",
    "fill": "the value outside a source",
    "target_stride": "vectors from one image to the next",
    "weight_stride": "likewise, where a map stands in for the weights",
    "window_height": "an average's window, and the area that its divisor counts",
    "window_width": "",
    "counted_top": "",
    "counted_left": "",
    "counted_height": "",
    "counted_width": "",
    "has_bias": "",
    "bias_shift": "to the left, onto the scale of the sums",
    "shift": "to the right, off it",
    "low": "saturation, and ReLU or Clip",
    "high": "",
    "curve": "the activation's table in the program, or 0",
    "terms": "the first term in the program",
    "term_count": "",
    "steps": "terms times tiles",
}
TERM_FIELDS = {
    "source": "the block's address",
    "source_stride": "",
    "source_height": "",
    "source_width": "",
    "source_lanes": "those that hold channels",
    "top": "where this part of the first window starts",
    "left": "",
    "rows": "the size of this part",
    "columns": "",
    "weights": "their address",
    "weight_count": "",
    "first_index": "the disparity or class of lane 0",
    "target": "the block's address",
    "target_lanes": "",
    "first": "starts the block's sums",
    "last": "completes them",
}
OPERATIONS = {
    Template.CONVOLUTION: "CONVOLVE",
    Template.ROUTING: "CONVOLVE",
    Template.CORRELATION: "CORRELATE",
    Template.DEPTHWISE: "DEPTHWISE",
    Template.SUM: "SCALE",
    Template.GATE: "SCALE",
    Template.AVERAGE: "AVERAGE",
    Template.MAXIMUM: "MAXIMUM",
    Template.PRODUCT: "MULTIPLY",
    Template.ARGMAX: "ARGMAX",
}
OPERATION_NAMES = list(dict.fromkeys(OPERATIONS.values()))


class Rounding(NamedTuple):
    """The words that depend on calibration. `curve` has the table's value at each segment's ends."""

    fill: int = 0
    bias_shift: int = 0
    shift: int = 0
    low: int = -32768
    high: int = 32767
    curve: np.ndarray = np.zeros(CURVE_SEGMENTS + 1, np.int16)


def program_words(layers: Sequence[Tiled]) -> int:
    return sum(
        len(LAYER_FIELDS) + len(TERM_FIELDS) * len(tiled.terms.source) + CURVE_SEGMENTS * tiled.layer.has_curve
        for tiled in layers
    )


def encode_program(
    layers: Sequence[Tiled], roundings: Sequence[Rounding], addresses: Mapping[str, int], design: Design
) -> np.ndarray:
    descriptors, tables, at, weights_at = [], [], len(layers) * len(LAYER_FIELDS), 0
    for tiled, rounding in zip(layers, roundings, strict=True):
        terms = term_words(tiled, design, addresses, weights_at)
        table = np.column_stack(np.broadcast_arrays(*(terms[name] for name in TERM_FIELDS))).ravel()
        words = _layer_words(tiled, design) | rounding._asdict() | {"terms": at, "curve": 0}
        if tiled.layer.has_curve:
            words["curve"] = at + len(table)
            ends = np.column_stack([rounding.curve[:-1], rounding.curve[1:]]).astype("<i2")
            table = np.append(table, ends.view("<i4"))
        descriptors.append([words[name] for name in LAYER_FIELDS])
        tables.append(table)
        at, weights_at = at + len(table), weights_at + int(stored_vectors(tiled, design).sum())
    return np.concatenate([np.ravel(descriptors), *tables]).astype("<i4")


def term_words(tiled: Tiled, design: Design, addresses: Mapping[str, int], weights_at: int) -> dict[str, np.ndarray]:
    layer, terms, lanes = tiled.layer, tiled.terms, design.lanes
    facts = [
        (addresses[s.map.name], s.map.image_vectors(lanes), s.map.shape[CHANNEL], s.top, s.left, *size)
        for s, size in zip(layer.sources, tiled.source_sizes, strict=True)
    ]
    address, stride, depth, top, left, height, width = np.array(facts)[terms.source].T
    counts, result = stored_vectors(tiled, design), layer.result.map
    weights = weights_at + np.cumsum(counts) - counts
    if layer.operand:
        plane = layer.operand.shape[ROW] * layer.operand.shape[COLUMN]
        weights, counts = addresses[layer.operand.name] + terms.source_block * plane, counts + 1
    indexed = terms.source_block if layer.template == Template.ARGMAX else terms.target_block
    return {
        "source": address + terms.source_block * height * width,
        "source_stride": stride,
        "source_height": height,
        "source_width": width,
        "source_lanes": np.minimum(depth - terms.source_block * lanes, lanes),
        "top": top + terms.first_row * layer.dilation[0],
        "left": left + terms.first_column * layer.dilation[1],
        "rows": terms.rows,
        "columns": terms.columns,
        "weights": weights,
        "weight_count": counts,
        "first_index": indexed * lanes * (layer.template in (Template.ARGMAX, Template.CORRELATION)),
        "target": addresses[result.name] + terms.target_block * tiled.size[0] * tiled.size[1],
        "target_lanes": np.minimum(result.shape[CHANNEL] - terms.target_block * lanes, lanes),
        "first": terms.first,
        "last": terms.last,
    }


def _layer_words(tiled: Tiled, design: Design) -> dict[str, int]:
    layer = tiled.layer
    counted = layer.counted or Source(layer.result.map)
    pairs = {
        "height width": tiled.size,
        "tile_height tile_width": tiled.tile,
        "stride_y stride_x": layer.stride,
        "dilation_y dilation_x": layer.dilation,
        "window_height window_width": layer.kernel,
        "counted_top counted_left": (counted.top, counted.left),
        "counted_height counted_width": counted.map.shape[ROW:],
    }
    return {name: size for names, pair in pairs.items() for name, size in zip(names.split(), pair, strict=True)} | {
        "operation": OPERATION_NAMES.index(OPERATIONS[layer.template]),
        "images": layer.result.map.shape[IMAGE],
        "target_stride": layer.result.map.image_vectors(design.lanes),
        "weight_stride": layer.operand.image_vectors(design.lanes) if layer.operand else 0,
        "has_bias": layer.has_bias,
        "term_count": len(tiled.terms.source),
        "steps": tiled.steps,
    }
