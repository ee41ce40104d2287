"""Handlers for recurrent layers, running sums and spectrograms."""

from hwprof.graph import ops
from hwprof.graph.graph import Tensor
from hwprof.graph.onnx_io.source_node import Handlers, SourceNode, numbers_of
from hwprof.graph.onnx_io.values import Value
from hwprof.graph.ops.base import require
from hwprof.graph.ops.layout import FURTHER_RESULT


def _recurrent(node: SourceNode, cell: str, units: int, source: Value) -> list[Value]:
    """The results are the state at every step, the last state, and for an LSTM the last cell."""
    directions = 2 if node.attribute("direction") == "bidirectional" else 1
    batch_first = node.attribute("layout")
    if batch_first:
        source = node.transpose(source, 1, 0, 2)
    in_int8 = node.proto.op_type != cell
    states = node.add(ops.Recurrent(cell, units, directions, bias=node.has_input(3), in_int8=in_int8), source)
    batch = states.shape[2]
    last_shape = (batch, directions, units) if batch_first else (directions, batch, units)
    last = [node.add(ops.Opaque(FURTHER_RESULT, last_shape, "float32"), states) for _ in node.proto.output[1:]]
    return [node.transpose(states, 2, 0, 1, 3) if batch_first else states, *last]


def _float_layer(node: SourceNode) -> list[Value]:
    features = node[1].shape[2]
    require(node[0].shape[-1] == features, f"its weights expect {features} features, not {node[0].shape[-1]}")
    return _recurrent(node, node.proto.op_type, units=node[2].shape[2], source=node[0])


def _quantised_lstm(node: SourceNode) -> list[Value]:
    return _recurrent(node, "LSTM", units=node.attribute("hidden_size"), source=node.add(ops.Quantize(), node[0]))


def _stft(node: SourceNode) -> Tensor | None:
    is_real = len(node[0].shape) == 2 or node[0].shape[2] == 1
    if not is_real or not node.attribute("onesided", 1):
        return None
    (step,) = numbers_of(node[1], "frame_step")
    (length,) = node[2].shape if node.has_input(2) else numbers_of(node[3], "frame_length")
    return node.add(ops.STFT(length, step), node[0])


HANDLERS: Handlers = {
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _float_layer),
    "CumSum": lambda node: node.add(ops.CumSum(node.from_front(*numbers_of(node[1], "axis"))), node[0]),
    "STFT": _stft,
    "com.microsoft.DynamicQuantizeLSTM": _quantised_lstm,
}
