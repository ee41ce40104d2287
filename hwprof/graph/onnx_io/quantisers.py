"""Tells whether an ONNX file was quantised, without reading it into a graph."""

import onnx

_QUANTISERS = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "ConvInteger"}


def has_quantisers(model: onnx.ModelProto) -> bool:
    return any(node.op_type in _QUANTISERS for node in model.graph.node)
