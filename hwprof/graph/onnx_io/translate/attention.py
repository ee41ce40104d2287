"""Handlers for fused attention, which becomes its two products with a softmax between them.

Inside this module a tensor has its heads first: (batch, heads, tokens, features of a head).
"""

from collections.abc import Sequence

from hwprof.graph import ops
from hwprof.graph.graph import Tensor
from hwprof.graph.onnx_io.source_node import Handlers, SourceNode
from hwprof.graph.onnx_io.translate.layout import split
from hwprof.graph.onnx_io.translate.products import product
from hwprof.graph.onnx_io.values import Value
from hwprof.graph.ops.base import require
from hwprof.graph.ops.layout import FURTHER_RESULT

_SWAP_HEADS = (0, 2, 1, 3)
_TOKEN_AXIS = 2


def _heads_first(node: SourceNode, x: Value, heads: int) -> Value:
    """Splits the features of (batch, tokens, features) among the heads. A tensor of four axes is split already."""
    if len(x.shape) == 4:
        return x
    batch, tokens, features = x.shape
    return node.transpose(node.reshape(x, batch, tokens, heads, features // heads), *_SWAP_HEADS)


def _heads_joined(node: SourceNode, x: Value) -> Value:
    batch, heads, tokens, features = x.shape
    return node.reshape(node.transpose(x, *_SWAP_HEADS), batch, tokens, heads * features)


def _after_cache(node: SourceNode, past: Value | None, new: Value) -> Value:
    return new if past is None else node.add(ops.Concat(_TOKEN_AXIS), past, new)


def _rotated(node: SourceNode, x: Value) -> Tensor:
    """Adds a rotary embedding, which is one pass over its operand."""
    return node.add(ops.Opaque("RotaryEmbedding", x.shape, x.dtype), x)


def _attend(node: SourceNode, queries: Value, keys: Value, values: Value) -> Value:
    """Adds the attention itself. Several heads of queries may share one of keys, and then count as more queries."""
    batch, heads, tokens, width = queries.shape
    key_heads = keys.shape[1]
    require(key_heads > 0 and heads % key_heads == 0, f"{heads} heads cannot share {key_heads} heads of keys")
    grouped = node.reshape(queries, batch, key_heads, heads // key_heads * tokens, width)
    scores = node.add(ops.MatMul(), grouped, node.transpose(keys, 0, 1, 3, 2))
    mixed = node.add(ops.MatMul(), node.add(ops.Softmax(axis=3), scores), values)
    return node.reshape(mixed, batch, heads, tokens, values.shape[3])


def _standard(node: SourceNode) -> list[Value]:
    queries = _heads_first(node, node[0], node.attribute("q_num_heads"))
    keys = _after_cache(node, node.optional(4), _heads_first(node, node[1], node.attribute("kv_num_heads")))
    values = _after_cache(node, node.optional(5), _heads_first(node, node[2], node.attribute("kv_num_heads")))
    mixed = _attend(node, queries, keys, values)
    return [mixed if len(node[0].shape) == 4 else _heads_joined(node, mixed), keys, values]


def _with_projection(node: SourceNode, source: Value, past: Value | None) -> list[Value]:
    """One dense layer gives the queries, keys and values. The cache holds keys and values in one tensor."""
    projected = product(node, source, node[1], bias=node.optional(2))
    sizes = node.attribute("qkv_hidden_sizes") or (projected.shape[2] // 3,) * 3
    queries, keys, values = (
        _heads_first(node, x, node.attribute("num_heads")) for x in split(node, projected, 2, sizes)
    )
    if past is not None:
        past_keys, past_values = (node.reshape(half, *past.shape[1:]) for half in split(node, past, 0, (1, 1)))
        keys = _after_cache(node, past_keys, keys)
        values = _after_cache(node, past_values, values)
    result = _heads_joined(node, _attend(node, queries, keys, values))
    if not any(node.proto.output[1:]):
        return [result]
    return [result, node.add(ops.Opaque(FURTHER_RESULT, (2, *keys.shape), "float32"), result)]


def _multi_head(node: SourceNode) -> list[Value] | None:
    is_packed = not node.has_input(2)
    if is_packed:
        return None
    queries, keys, values = (_heads_first(node, node[index], node.attribute("num_heads")) for index in range(3))
    keys = _after_cache(node, node.optional(6), keys)
    values = _after_cache(node, node.optional(7), values)
    return [_heads_joined(node, _attend(node, queries, keys, values)), keys, values]


def _grouped_query(node: SourceNode) -> list[Value]:
    heads = (node.attribute("num_heads"), node.attribute("kv_num_heads"), node.attribute("kv_num_heads"))
    parts: Sequence[Value]
    if node.has_input(1):
        parts = [node[0], node[1], node[2]]
    else:
        width = node[0].shape[2] // sum(heads)
        parts = split(node, node[0], 2, [count * width for count in heads])
    queries, keys, values = (_heads_first(node, x, count) for x, count in zip(parts, heads, strict=True))
    if node.attribute("do_rotary"):
        queries = _rotated(node, queries)
        keys = _rotated(node, keys)
    keys = _after_cache(node, node.optional(3), keys)
    values = _after_cache(node, node.optional(4), values)
    return [_heads_joined(node, _attend(node, queries, keys, values)), keys, values]


HANDLERS: Handlers = {
    "Attention": _standard,
    "RotaryEmbedding": lambda node: _rotated(node, node[0]),
    "com.microsoft.Attention": lambda node: _with_projection(node, node[0], past=node.optional(4)),
    "com.microsoft.GroupQueryAttention": _grouped_query,
    "com.microsoft.MultiHeadAttention": _multi_head,
    "com.microsoft.QAttention": lambda node: _with_projection(node, node[0], past=node.optional(8)),
    "com.microsoft.RotaryEmbedding": lambda node: _rotated(node, node[0]),
}
