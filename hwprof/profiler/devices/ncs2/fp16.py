"""A model's outputs by ONNX Runtime, as they are and with every tensor rounded to FP16."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper

from hwprof.graph.graph import Tensor
from hwprof.graph.onnx_io.runtime import open_session
from hwprof.workers.hwprof_worker import sample_input

Outputs = Mapping[str, np.ndarray]


def outputs_of(model: onnx.ModelProto, inputs: Sequence[Tensor]) -> Outputs:
    """On the inputs that a worker makes up. Nothing is optimised, since that would undo the rounding."""
    session = open_session(model, optimise=False)
    values = session.run(None, {tensor.name: sample_input(tensor.shape, tensor.dtype) for tensor in inputs})
    return {port.name: value.astype(float).ravel() for port, value in zip(session.get_outputs(), values, strict=True)}


def relative_error(ours: Outputs, reference: Outputs) -> float:
    """That of the worst output; infinite if one has another size, or overflowed."""
    if any(values.size != reference[name].size or not np.isfinite(values).all() for name, values in ours.items()):
        return float("inf")
    sizes = {name: max(float(np.linalg.norm(reference[name])), 1e-30) for name in ours}
    return max(float(np.linalg.norm(ours[name] - reference[name])) / sizes[name] for name in ours)


def rounded_to_halves(model: onnx.ModelProto) -> onnx.ModelProto:
    """Rounds inputs, weights and each layer's result, as the stick stores them. Sums inside a layer stay exact."""
    model = onnx.shape_inference.infer_shapes(model)
    graph = model.graph
    declared = (*graph.input, *graph.value_info, *graph.output)
    floats = {value.name for value in declared if value.type.tensor_type.elem_type == TensorProto.FLOAT}
    floats |= {tensor.name for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT}
    rounded: dict[str, str] = {}
    nodes: list[onnx.NodeProto] = []

    def round_once(name: str) -> str:
        if name in floats and name not in rounded:
            half, rounded[name] = f"{name}#half", f"{name}#rounded"
            nodes.append(helper.make_node("Cast", [name], [half], to=TensorProto.FLOAT16))
            nodes.append(helper.make_node("Cast", [half], [rounded[name]], to=TensorProto.FLOAT))
        return rounded.get(name, name)

    for node in graph.node:
        # The further inputs of these are settings, such as scales and bounds, which the compiler keeps exact.
        count = 1 if node.op_type in ("Resize", "Upsample", "Clip", "Pad", "BatchNormalization") else len(node.input)
        node.input[:count] = [round_once(name) for name in node.input[:count]]
        nodes.append(node)
    rebuilt = helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    return helper.make_model(rebuilt, opset_imports=model.opset_import, ir_version=model.ir_version)
