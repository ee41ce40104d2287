"""A model's outputs by ONNX Runtime, as they are and with every tensor rounded to FP16."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper

from hwprof.graph.graph import Tensor
from hwprof.graph.onnx_io.runtime import open_session
from hwprof.workers.hwprof_worker import sample_input

# Each output's flattened values, by its name.
OutputValues = Mapping[str, np.ndarray]

# Only the first input of these is data. The others are settings, such as scales and bounds, which the compiler keeps
# exact.
_OPERATORS_WITH_SETTINGS = ("Resize", "Upsample", "Clip", "Pad", "BatchNormalization")
# Keeps an output of all zeros from dividing by zero.
_SMALLEST_NORM = 1e-30


def outputs_of(model: onnx.ModelProto, inputs: Sequence[Tensor]) -> OutputValues:
    """Runs a model on the inputs that a worker makes up. Nothing is optimised, since that would undo the rounding."""
    session = open_session(model, optimise=False)
    values = session.run(None, {tensor.name: sample_input(tensor.shape, tensor.dtype) for tensor in inputs})
    return {port.name: value.astype(float).ravel() for port, value in zip(session.get_outputs(), values, strict=True)}


def relative_error(outputs: OutputValues, reference: OutputValues) -> float:
    """Returns the relative error of the worst output. It is infinite if one has another size, or overflowed."""
    if any(values.size != reference[name].size or not np.isfinite(values).all() for name, values in outputs.items()):
        return float("inf")
    norms = {name: max(float(np.linalg.norm(reference[name])), _SMALLEST_NORM) for name in outputs}
    return max(float(np.linalg.norm(outputs[name] - reference[name])) / norms[name] for name in outputs)


def rounded_to_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Returns a copy that rounds inputs, weights and each layer's result, as the stick stores them.

    Sums inside a layer stay exact.
    """
    model = onnx.shape_inference.infer_shapes(model)
    graph = model.graph
    declared = (*graph.input, *graph.value_info, *graph.output)
    floats = {value.name for value in declared if value.type.tensor_type.elem_type == TensorProto.FLOAT}
    floats |= {tensor.name for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT}
    rounded_names: dict[str, str] = {}
    nodes: list[onnx.NodeProto] = []

    def round_once(name: str) -> str:
        if name in floats and name not in rounded_names:
            half = f"{name}#half"
            rounded_names[name] = f"{name}#rounded"
            nodes.append(helper.make_node("Cast", [name], [half], to=TensorProto.FLOAT16))
            nodes.append(helper.make_node("Cast", [half], [rounded_names[name]], to=TensorProto.FLOAT))
        return rounded_names.get(name, name)

    for node in graph.node:
        data_inputs = 1 if node.op_type in _OPERATORS_WITH_SETTINGS else len(node.input)
        node.input[:data_inputs] = [round_once(name) for name in node.input[:data_inputs]]
        nodes.append(node)
    rebuilt = helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    return helper.make_model(rebuilt, opset_imports=model.opset_import, ir_version=model.ir_version)
