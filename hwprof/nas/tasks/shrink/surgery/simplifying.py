"""Rewrites that keep a model's results, and let more of it be cut and repaired."""

from dataclasses import replace

import numpy as np
import onnx

from hwprof.graph.onnx_io.folding import RESHAPES
from hwprof.nas.tasks.shrink.surgery.model import EditableModel, attribute, copy_of, operator
from hwprof.nas.tasks.shrink.surgery.trace import Trace

_DEFAULT_EPSILON = 1e-5


def with_batch_norms_folded(model: EditableModel) -> EditableModel:
    """Returns a model with the same results, in which no batch norm follows a convolution alone.

    Runtimes fold those too, and one fit then repairs both.
    """
    constants = dict(model.constants)
    nodes = []
    folded = set()
    for node in model.nodes:
        norm = _norm_after(node, model)
        if norm is not None:
            scale, shift, mean, variance = (constants[name].astype(np.float64) for name in norm.input[1:])
            gain = scale / np.sqrt(variance + attribute(norm, "epsilon", _DEFAULT_EPSILON))
            weight = constants[node.input[1]]
            bias = constants[node.input[2]] if any(node.input[2:]) else 0
            constants[node.input[1]] = (weight.T * gain).T.astype(weight.dtype, order="C")
            constants[norm.input[2]] = ((bias - mean) * gain + shift).astype(weight.dtype)
            node = copy_of(node)
            node.input[2:] = [norm.input[2]]
            node.output[0] = norm.output[0]
            folded.add(norm.name)
        if node.name not in folded:
            nodes.append(node)
    return replace(model, nodes=nodes, constants=constants)


def _norm_after(node: onnx.NodeProto, model: EditableModel) -> onnx.NodeProto | None:
    norm = model.only_reader(node.output[0]) if operator(node) == "Conv" else None
    if norm is None or operator(norm) != "BatchNormalization" or len(norm.output) > 1:
        return None
    are_stored = all(name in model.constants for name in filter(None, (*node.input[1:], *norm.input[1:])))
    return norm if are_stored else None


def with_plain_layouts(model: EditableModel, traced: Trace) -> EditableModel:
    """Returns the model without two detours that PyTorch's default exporter makes, or this very one if it has none.

    Weights that a node only transposes or reshapes are stored so. A Gather that takes a whole list in order, as after
    a global average pool, becomes a Reshape.
    """
    constants = dict(model.constants)
    nodes = []
    for node in model.nodes:
        is_of_stored = operator(node) in ("Transpose", *RESHAPES) and all(name in constants for name in node.input)
        if is_of_stored and node.output[0] in traced.floats and node.output[0] not in model.outputs:
            constants[node.output[0]] = traced.fixed[node.output[0]]
            continue
        if _only_reshapes(node, model, traced):
            constants[node.input[1]] = np.array(constants[node.input[1]].shape, np.int64)
            node = onnx.helper.make_node("Reshape", node.input, node.output, node.name)
        nodes.append(node)
    return model if nodes == list(model.nodes) else replace(model, nodes=nodes, constants=constants).with_own_names()


def _only_reshapes(node: onnx.NodeProto, model: EditableModel, traced: Trace) -> bool:
    indices = model.constants.get(node.input[1]) if operator(node) == "Gather" else None
    if indices is None or not indices.ndim or traced.shapes.get(node.input[0]) != (indices.size,):
        return False
    return np.array_equal(indices.ravel(), np.arange(indices.size))
