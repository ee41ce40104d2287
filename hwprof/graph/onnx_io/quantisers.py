"""Tells whether an ONNX file went through a quantiser, without reading it into a graph."""

import onnx

# The starts of the names of the operators that quantisers write.
_QUANTISERS = (
    "QuantizeLinear",
    "DequantizeLinear",
    "DynamicQuantize",
    "QLinear",
    "QGemm",
    "QAttention",
    "ConvInteger",
    "MatMulInteger",
)


def has_quantisers(model: onnx.ModelProto) -> bool:
    """Returns whether the main graph has a node that quantises, dequantises, or multiplies integers.

    It looks only at the nodes' types, so it also serves for models that hwprof cannot read. `Graph.runs_in_int8` asks
    instead whether activations are rounded to 8 bits. Both hold after static and after dynamic quantisation.

    Only this one holds:

    - if only the weights are quantised, each followed by a DequantizeLinear;
    - if a DequantizeLinear turns an 8-bit input into floats.

    Only `runs_in_int8` holds if the quantisers are all inside functions, or inside the branch that an If takes.
    """
    return any(node.op_type.startswith(_QUANTISERS) for node in model.graph.node)
