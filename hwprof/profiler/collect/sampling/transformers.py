"""Random text and vision transformers, spelled as exporters spell them."""

from collections.abc import Callable
from random import Random

from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder, conv2d
from hwprof.graph.graph import Graph, Tensor
from hwprof.profiler.collect.sampling.draws import batch_size, log_uniform, nearest_multiple

_ADD = ops.Binary("Add")
_LAYER_NORM = ops.LayerNorm(axis=2)
# Swaps the axis of the tokens with that of the heads.
_SWAP_HEADS = ops.Transpose((0, 2, 1, 3))
# Puts the heads first and the tokens last, as the keys need.
_TOKENS_LAST = ops.Transpose((0, 2, 3, 1))
_TEXT_SHARE = 0.6
_MASKED_SHARE = 0.8
_NORM_FIRST_SHARE = 0.5
_CLASSIFIER_SHARE = 0.5


def random_transformer(rng: Random) -> Graph:
    """Returns a random encoder of one to three layers. More would repeat the same kernels."""
    net = GraphBuilder()
    batch = batch_size(rng)
    head_size = rng.choice((16, 32, 32, 48, 64, 64, 64))
    width = nearest_multiple(log_uniform(rng, 96, 900), head_size)
    if rng.random() < _TEXT_SHARE:
        x = _embedded_tokens(net, rng, batch, width)
        mask = net.input("mask", (batch, 1, 1, x.shape[1])) if rng.random() < _MASKED_SHARE else None
    else:
        x = _embedded_patches(net, rng, batch, width)
        mask = None
    positions = net.add(ops.Constant((1, *x.shape[1:])))
    x = net.add(_ADD, x, positions)

    hidden = width * rng.choice((2, 3, 4, 4, 4))
    norm_first = rng.random() < _NORM_FIRST_SHARE
    activation = ops.Activation(rng.choice(("Gelu", "Gelu", "Gelu", "Relu", "Swish")))
    for _ in range(rng.randint(1, 3)):
        x = _sublayer(net, x, norm_first, lambda y: _attention(net, y, width // head_size, mask))
        x = _sublayer(net, x, norm_first, lambda y: net.add(activation, net.add(ops.Dense(hidden), y)))

    if rng.random() < _CLASSIFIER_SHARE:
        zero = net.add(ops.Constant((), value=0, dtype="int64"))
        first_token = net.add(ops.Gather(axis=1), x, zero)
        x = net.add(ops.Dense(rng.choice((2, 1000))), first_token)
    return net.build(x)


def _embedded_tokens(net: GraphBuilder, rng: Random, batch: int, width: int) -> Tensor:
    step = rng.choice((1, 8, 16))
    length = nearest_multiple(log_uniform(rng, 8, 520), step)
    vocabulary = rng.choice((256, 2000, 8000))
    table = net.add(ops.Constant((vocabulary, width)))
    return net.add(ops.Gather(), table, net.input("tokens", (batch, length), "int64"))


def _embedded_patches(net: GraphBuilder, rng: Random, batch: int, width: int) -> Tensor:
    patch = rng.choice((8, 14, 16, 16, 32))
    patches_per_side = rng.randint(4, 20)
    side = patch * patches_per_side
    x = net.input("image", (batch, 3, side, side))
    x = net.add(conv2d(width, kernel=patch, stride=patch, valid=True), x)
    x = net.add(ops.Reshape((batch, width, patches_per_side**2)), x)
    return net.add(ops.Transpose((0, 2, 1)), x)


def _sublayer(net: GraphBuilder, x: Tensor, norm_first: bool, body: Callable[[Tensor], Tensor]) -> Tensor:
    """Adds `body`, a dense layer back to the width of `x`, and the residual sum, with a layer norm before or after."""
    y = body(net.add(_LAYER_NORM, x) if norm_first else x)
    y = net.add(ops.Dense(x.shape[2]), y)
    y = net.add(_ADD, y, x)
    return y if norm_first else net.add(_LAYER_NORM, y)


def _attention(net: GraphBuilder, x: Tensor, heads: int, mask: Tensor | None) -> Tensor:
    """Adds multi-head self-attention, without its last dense layer."""
    batch, length, width = x.shape
    head_size = width // heads

    def project(transpose: ops.Transpose) -> Tensor:
        y = net.add(ops.Dense(width), x)
        y = net.add(ops.Reshape((batch, length, heads, head_size)), y)
        return net.add(transpose, y)

    queries = project(_SWAP_HEADS)
    keys = project(_TOKENS_LAST)
    scores = net.add(ops.MatMul(), queries, keys)
    scores = net.add(ops.Binary("Div"), scores, net.add(ops.Constant((), value=head_size**0.5)))
    if mask is not None:
        scores = net.add(_ADD, scores, mask)
    attention = net.add(ops.Softmax(axis=3), scores)
    values = project(_SWAP_HEADS)
    mixed = net.add(ops.MatMul(), attention, values)
    return net.add(ops.Reshape(x.shape), net.add(_SWAP_HEADS, mixed))
