"""Handlers for normalisations."""

from hwprof.graph import ops
from hwprof.graph.graph import Tensor
from hwprof.graph.onnx_io.source_node import Handlers, SourceNode
from hwprof.graph.onnx_io.translate.elementwise import with_bias
from hwprof.graph.onnx_io.translate.windows import with_channels_first
from hwprof.graph.onnx_io.values import Stored, Value
from hwprof.graph.ops.layout import FURTHER_RESULT

_DEFAULT_EPSILON = 1e-5
_ADD = ops.Binary("Add")


def _epsilon(node: SourceNode) -> float:
    return float(node.attribute("epsilon", _DEFAULT_EPSILON))


def _lrn(node: SourceNode) -> Tensor:
    op = ops.LRN(
        size=node.attribute("size"),
        alpha=node.attribute("alpha", 1e-4),
        beta=node.attribute("beta", 0.75),
        bias=node.attribute("bias", 1.0),
    )
    return node.add(op, node[0])


def _group_norm(node: SourceNode, groups: int) -> Tensor:
    return node.add(ops.GroupNorm(groups, _epsilon(node)), node[0])


def _fused_group_norm(node: SourceNode) -> Value:
    def normalise(node: SourceNode) -> Tensor:
        result = _group_norm(node, node.attribute("groups"))
        return node.add(ops.Activation("Swish"), result) if node.attribute("activation") else result

    return with_channels_first(node, normalise) if node.attribute("channels_last", 1) else normalise(node)


def _skip_norm(node: SourceNode, norm: type[ops.LayerNorm | ops.RmsNorm], bias_index: int) -> list[Value]:
    """The results are the norm, its mean and inverse deviation, which only training uses, and the sum before it."""
    total = node.add(_ADD, with_bias(node, node[0], node.optional(bias_index)), node[1])
    statistics = Stored((*total.shape[:-1], 1), "float32")
    return [node.add(norm(len(total.shape) - 1, _epsilon(node)), total), statistics, statistics, total]


def _embedding_norm(node: SourceNode) -> list[Value]:
    """Adds the embeddings of words, positions and segments. The results are their norm, the lengths, and their sum."""
    tokens = node[0]
    batch, length = tokens.shape
    total = node.add(ops.Gather(), node[2], tokens)
    positions = node.optional(8) or Stored((length,), "int64")
    total = node.add(_ADD, total, node.add(ops.Gather(), node[3], positions))
    if node.has_input(1):
        total = node.add(_ADD, total, node.add(ops.Gather(), node[4], node[1]))
    lengths: Value = Stored((batch,), "int32")
    if node.has_input(7):
        lengths = node.add(ops.Reduce("Sum", axes=(1,), keep=False), node[7])
    return [node.add(ops.LayerNorm(2, _epsilon(node)), total), lengths, total]


def _rms_norm(node: SourceNode) -> Tensor:
    return node.add(ops.RmsNorm(node.axis(default=-1), _epsilon(node)), node[0])


def _layer_norm(node: SourceNode) -> list[Value]:
    """ONNX Runtime also writes this operator into files of older opsets, where ONNX cannot infer its statistics."""
    axis = node.axis(default=-1)
    results: list[Value] = [node.add(ops.LayerNorm(axis, _epsilon(node)), node[0])]
    shape = node[0].shape[:axis] + (1,) * (len(node[0].shape) - axis)
    for _ in node.proto.output[1:]:
        results.append(node.add(ops.Opaque(FURTHER_RESULT, shape, "float32"), results[0]))
    return results


HANDLERS: Handlers = {
    "BatchNormalization": lambda node: node.add(ops.BatchNorm(_epsilon(node)), node[0]),
    "GroupNormalization": lambda node: _group_norm(node, node.attribute("num_groups")),
    "InstanceNormalization": lambda node: _group_norm(node, node[0].shape[1]),
    "LayerNormalization": _layer_norm,
    "LRN": _lrn,
    "RMSNormalization": _rms_norm,
    "SimplifiedLayerNormalization": _rms_norm,  # ONNX Runtime's, though it has no domain.
    "com.microsoft.EmbedLayerNormalization": _embedding_norm,
    "com.microsoft.GroupNorm": _fused_group_norm,
    "com.microsoft.SkipLayerNormalization": lambda node: _skip_norm(node, ops.LayerNorm, bias_index=4),
    "com.microsoft.SkipSimplifiedLayerNormalization": lambda node: _skip_norm(node, ops.RmsNorm, bias_index=3),
}
