"""Chooses each layer's scales, which are powers of two, and rounds its weights to 16 bits."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import floor, inf, log2, prod

import numpy as np

from hwprof.errors import InputError
from hwprof.graph import ops
from hwprof.hls.codegen.descriptors import Rounding
from hwprof.hls.design import CURVE_SEGMENTS
from hwprof.hls.lowering.layers import Layer, Network, Template
from hwprof.hls.lowering.maps import Map
from hwprof.hls.quantise.activation_tables import CURVES, useful_reach
from hwprof.hls.quantise.folding import Folded, Operands, fold

LOWEST, HIGHEST = -32768, 32767
# Real inputs go beyond the calibration's. Twice its range costs one bit.
_HEADROOM = 2
# The largest of so few says less about the next input, so such a map spares another bit.
_FEW_VALUES = 4096
_MOST_BITS = 200
# Keeps a shifted bias, and the half that rounds, inside 64 bits.
_LONGEST_SHIFT = 46


@dataclass(frozen=True)
class FixedLayer:
    """`weights` and `bias` are as in `Folded`, but integers."""

    layer: Layer
    weights: list[np.ndarray]
    bias: np.ndarray
    rounding: Rounding


@dataclass(frozen=True)
class FixedNetwork:
    """A map's value is its integer over two to the power of its `fraction_bits`."""

    network: Network
    layers: list[FixedLayer]
    fraction_bits: dict[Map, int]


def to_fixed_integers(values: np.ndarray | float, fraction_bits: int) -> np.ndarray:
    """Rounds halves up, and saturates."""
    return np.floor(np.asarray(values, np.float64) * 2.0**fraction_bits + 0.5).clip(LOWEST, HIGHEST).astype(np.int16)


def calibrated_tensors(network: Network) -> list[str]:
    """Those whose largest magnitude `to_fixed_point` needs."""
    before_curves = [
        layer.activation.inputs[0].name for layer in network.layers if layer.activation and layer.has_curve
    ]
    return list(dict.fromkeys([*network.inputs, *(layer.tensor for layer in network.layers), *before_curves]))


def to_fixed_point(network: Network, operands: Operands, largest: Mapping[str, float]) -> FixedNetwork:
    ranges = {view.map: largest[name] for name, view in network.inputs.items()}
    ranges |= {layer.result.map: largest[layer.tensor] for layer in network.layers}
    ranges = {known: size * (2 if prod(known.shape) < _FEW_VALUES else 1) for known, size in ranges.items()}
    for layer in network.layers:  # A pad's value is held on its source's scale.
        ranges[layer.sources[0].map] = max(ranges[layer.sources[0].map], abs(layer.fill))
    bits = {view.map: _map_bits(ranges[view.map], name) for name, view in network.inputs.items()}
    layers = []
    for layer in network.layers:
        folded, name = fold(layer, operands), layer.file_names[0]
        if not all(np.isfinite(values).all() for values in (*folded.weights, folded.bias)):
            raise InputError(f"The weights of {name!r} are not all finite. Export the model again.")
        bits[layer.result.map] = rounded_bits = _map_bits(ranges[layer.result.map], name)
        if layer.activation and layer.has_curve and isinstance(op := layer.activation.op, ops.Activation):
            reach = useful_reach(op, _HEADROOM * largest[layer.tensor]) / _HEADROOM
            rounded_bits = _map_bits(min(largest[layer.activation.inputs[0].name], reach), name)
        layers.append(_fix_layer(layer, folded, rounded_bits, bits))
    return FixedNetwork(network, layers, bits)


def _bits_for(largest: float) -> int:
    return min(floor(log2(HIGHEST / largest)), _MOST_BITS) if largest else _MOST_BITS


def _map_bits(largest: float, name: str) -> int:
    if not np.isfinite(largest):
        raise InputError(f"{name!r} overflows in floating point. Check the model and the calibration inputs.")
    return _bits_for(_HEADROOM * (largest or 1))


def _fix_layer(layer: Layer, folded: Folded, rounded_bits: int, bits: dict[Map, int]) -> FixedLayer:
    """Lowers the result's `bits` where the sums have fewer."""
    read_bits, bias_bits = [bits[read] for read in layer.reads], _bits_for(np.abs(folded.bias).max())
    pairs = list(zip(folded.weights, read_bits, strict=False))
    if pairs:
        finest = (source_bits + _bits_for(np.abs(weights).max()) for weights, source_bits in pairs)
        sum_bits = min(*finest, rounded_bits + _LONGEST_SHIFT, bias_bits + _LONGEST_SHIFT)
    else:
        sum_bits = sum(read_bits) * (layer.template != Template.ARGMAX)
    rounded_bits = (
        0 if layer.template == Template.ARGMAX else max(min(rounded_bits, sum_bits), sum_bits - _LONGEST_SHIFT)
    )
    bias_bits = min(bias_bits, sum_bits)
    fill = LOWEST if layer.template == Template.MAXIMUM else int(to_fixed_integers(layer.fill, read_bits[0]))
    rounding = Rounding(fill, sum_bits - bias_bits, sum_bits - rounded_bits)
    if not layer.has_curve:
        bits[layer.result.map] = rounded_bits
    if layer.activation and isinstance(op := layer.activation.op, ops.Activation):
        if layer.has_curve:
            knots = np.linspace(LOWEST, HIGHEST + 1, CURVE_SEGMENTS + 1) * 2.0**-rounded_bits
            curve = to_fixed_integers(CURVES[op.function](knots, *op.parameters), bits[layer.result.map])
            rounding = rounding._replace(curve=curve)
        else:
            low, high = (int(to_fixed_integers(bound, rounded_bits)) for bound in op.parameters or (0, inf))
            rounding = rounding._replace(low=low, high=high)
    weights = [to_fixed_integers(values, sum_bits - source_bits) for values, source_bits in pairs]
    return FixedLayer(layer, weights, to_fixed_integers(folded.bias, bias_bits), rounding)
