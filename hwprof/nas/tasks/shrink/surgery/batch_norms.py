"""Folds batch norms into the convolutions before them, as runtimes do, so that one fit repairs both."""

from dataclasses import replace

import numpy as np
import onnx

from hwprof.nas.tasks.shrink.surgery.model import EditableModel, attribute, copy_of, operator

_DEFAULT_EPSILON = 1e-5


def with_batch_norms_folded(model: EditableModel) -> EditableModel:
    """Returns a model with the same results, in which no batch norm follows a convolution alone."""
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
