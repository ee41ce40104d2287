"""Random text and vision transformers, spelled as exporters spell them."""

from random import Random

from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder, conv2d
from hwprof.graph.graph import Graph, Tensor
from hwprof.profiler.collect.sampling.draws import batch_size, log_uniform

_ADD = ops.Binary("Add")


def random_transformer(rng: Random) -> Graph:
    """One to three layers: more would repeat the same kernels."""
    net, batch = GraphBuilder(), batch_size(rng)
    head_size = rng.choice((16, 32, 32, 48, 64, 64, 64))
    heads = max(round(log_uniform(rng, 96, 900) / head_size), 1)
    width, mask = heads * head_size, None
    if rng.random() < 0.6:
        step = rng.choice((1, 8, 16))
        length = max(round(log_uniform(rng, 8, 520) / step), 1) * step
        words = net.add(ops.Constant((rng.choice((256, 2000, 8000)), width)))
        x = net.add(ops.Gather(), words, net.input("tokens", (batch, length), "int64"))
        mask = net.input("mask", (batch, 1, 1, length)) if rng.random() < 0.8 else None
    else:
        patch, side = rng.choice((8, 14, 16, 16, 32)), rng.randint(4, 20)
        x = net.add(conv2d(width, patch, patch, valid=True), net.input("image", (batch, 3, patch * side, patch * side)))
        x = net.add(ops.Transpose((0, 2, 1)), net.add(ops.Reshape((batch, width, side * side)), x))
    x = net.add(_ADD, x, net.add(ops.Constant((1, *x.shape[1:]))))
    hidden, norm_first = width * rng.choice((2, 3, 4, 4, 4)), rng.random() < 0.5
    activation = ops.Activation(rng.choice(("Gelu", "Gelu", "Gelu", "Relu", "Swish")))
    for _ in range(rng.randint(1, 3)):
        for attends in (True, False):
            y = net.add(ops.LayerNorm(2), x) if norm_first else x
            y = _attention(net, y, heads, mask) if attends else net.add(activation, net.add(ops.Dense(hidden), y))
            x = net.add(_ADD, net.add(ops.Dense(width), y), x)
            x = x if norm_first else net.add(ops.LayerNorm(2), x)
    if rng.random() < 0.5:
        first = net.add(ops.Gather(1), x, net.add(ops.Constant((), 0, "int64")))
        x = net.add(ops.Dense(rng.choice((2, 1000))), first)
    return net.build(x)


def _attention(net: GraphBuilder, x: Tensor, heads: int, mask: Tensor | None) -> Tensor:
    batch, length, width = x.shape

    def project(order: tuple[int, ...]) -> Tensor:
        split = net.add(ops.Reshape((batch, length, heads, width // heads)), net.add(ops.Dense(width), x))
        return net.add(ops.Transpose(order), split)

    scores = net.add(ops.MatMul(), project((0, 2, 1, 3)), project((0, 2, 3, 1)))
    scores = net.add(ops.Binary("Div"), scores, net.add(ops.Constant((), (width // heads) ** 0.5)))
    shares = net.add(ops.Softmax(3), net.add(_ADD, scores, mask) if mask else scores)
    mixed = net.add(ops.MatMul(), shares, project((0, 2, 1, 3)))
    return net.add(ops.Reshape(x.shape), net.add(ops.Transpose((0, 2, 1, 3)), mixed))
