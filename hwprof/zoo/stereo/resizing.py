"""Rebuilds a stereo network that hwprof wrote, for frames of another size."""

from pathlib import Path

import onnx

from hwprof.errors import InputError
from hwprof.graph.onnx_io.network_file import ALTERED, frame_of, read_metadata, read_weights
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.sizes import GivenShapes, as_shape
from hwprof.zoo.stereo.genotype import Genotype
from hwprof.zoo.stereo.network import deployed_graph

# Where a stereo file's metadata says how to build its network, and the version of that format.
METADATA_KEY = "hwprof.stereo"
FORMAT_VERSION = 2


def at_shapes(model: onnx.ModelProto, path: Path, shapes: GivenShapes) -> onnx.ModelProto:
    """Returns a stereo model rebuilt for the frame in `shapes`, and any other model as it is.

    The shape of either view sets the frame of both.
    """
    views = [as_shape(shape) for name, shape in shapes.items() if name in ("left", "right")]
    frames = {(shape[2], shape[3]) for shape in views if len(shape) == 4}
    if not frames:
        return model
    try:
        metadata = read_metadata(model, path, METADATA_KEY, FORMAT_VERSION)
        stored_frame = frame_of(model)
        genotype = Genotype.parse(metadata["genotype"])
        disparities = metadata["disparities"]
        weights = read_weights(model, path, deployed_graph(genotype, stored_frame, disparities))
    except ALTERED:
        return model
    if len(frames) > 1:
        raise InputError("--shape gives the two views different sizes. Give only one of them; it holds for both.")
    graph = deployed_graph(genotype, frames.pop(), disparities, with_scores=len(model.graph.output) > 1)
    return to_onnx(graph, weights, metadata={entry.key: entry.value for entry in model.metadata_props})
