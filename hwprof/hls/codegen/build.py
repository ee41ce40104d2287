"""Takes a model through calibration and the NumPy model, to the bytes that the engine reads and should write."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hwprof.budget import Progress, no_progress
from hwprof.graph.graph import Graph
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.weights import random_weights
from hwprof.hls.codegen.descriptors import encode_program
from hwprof.hls.codegen.weight_image import weight_image
from hwprof.hls.design import Design
from hwprof.hls.lowering.layers import Template
from hwprof.hls.lowering.plan import Plan, make_plan
from hwprof.hls.quantise.calibration_inputs import noise
from hwprof.hls.quantise.fixed_point import FixedNetwork, calibrated_tensors, to_fixed_integers, to_fixed_point
from hwprof.hls.quantise.folding import nodes_with_weights
from hwprof.hls.source_model import Feed, SourceModel
from hwprof.hls.verify.emulation import emulate
from hwprof.workers.zynq_host import pack


@dataclass(frozen=True)
class Build:
    """`data` has the testbench's files, made from `sample`. `digests` has one for each layer's expected result.

    `judged` has the fixed-point results, by tensor, that stand for the outputs' error.
    """

    source: SourceModel
    plan: Plan
    fixed: FixedNetwork
    sample: Feed
    data: dict[str, bytes]
    digests: list[bytes]
    judged: dict[str, np.ndarray]


def digest(packed: np.ndarray) -> bytes:
    return hashlib.sha256(packed.tobytes()).digest()


def build(
    source: SourceModel, plan: Plan, samples: Sequence[Feed], sample: Feed, progress: Progress = no_progress
) -> Build:
    """Calibrates on `samples`, and makes a test vector of `sample`."""

    def reported() -> Iterator[Feed]:
        for index, entry in enumerate(samples):
            progress(index / len(samples), f"calibrating on input {index + 1} of {len(samples)}")
            yield entry

    network, lanes = plan.network, plan.design.lanes
    operands = source.weights([node for layer in network.layers for node in nodes_with_weights(layer)])
    fixed = to_fixed_point(network, operands, source.largest(calibrated_tensors(network), reported()))
    maps = {
        view.map: to_fixed_integers(view.map_values(sample[name]), fixed.fraction_bits[view.map])
        for name, view in network.inputs.items()
    }
    packed, digests = {known: pack(values, lanes) for known, values in maps.items()}, []
    outputs = [network.outputs[tensor.name].map for tensor in source.graph.outputs]
    # An argmax is judged by its scores, since a near tie may fall either way.
    scores = {layer.result.map: layer.sources[0].map for layer in network.layers if layer.template == Template.ARGMAX}
    judged_maps, judged = {scores.get(output, output) for output in outputs}, {}
    for index, (layer, values) in enumerate(zip(network.layers, emulate(fixed, maps), strict=True)):
        progress(index / len(network.layers), f"computing the test vector, layer {index + 1}")
        digests.append(digest(result := pack(values, lanes)))
        if layer.result.map in outputs:
            packed[layer.result.map] = result
        if layer.result.map in judged_maps:
            scale = np.float32(2.0 ** -fixed.fraction_bits[layer.result.map])
            judged[layer.tensor] = layer.result.tensor(values).astype(np.float32) * scale
    arrays = {
        "program.bin": encode_program(plan.layers, [f.rounding for f in fixed.layers], plan.addresses, plan.design),
        "weights.bin": weight_image(plan, fixed),
        "input.bin": np.concatenate([packed[view.map] for view in network.inputs.values()]),
        "expected.bin": np.concatenate([packed[output] for output in outputs]),
    }
    return Build(
        source, plan, fixed, sample, {name: array.tobytes() for name, array in arrays.items()}, digests, judged
    )


def build_untrained(graph: Graph, design: Design) -> Build:
    """With random weights, for timing."""
    source = SourceModel(to_onnx(graph, random_weights(graph)))
    samples = noise(source.graph)[:1]
    return build(source, make_plan(source.graph, design), samples, samples[0])
