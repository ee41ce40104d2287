"""Small random networks around the operators that published architectures have too few of, or at too few sizes."""

from collections.abc import Callable
from math import prod
from random import Random

from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder, conv2d
from hwprof.graph.graph import Graph, Tensor
from hwprof.graph.ops import Shape
from hwprof.profiler.collect.sampling.draws import (
    channels_near,
    image_size,
    log_uniform,
    nearest_multiple,
    weighted_choice,
)

_RELU = ops.Activation("Relu")
# The bits of compressed weights, and whether the products may be in int8, with their weights.
_COMPRESSIONS = {(8, False): 3, (4, False): 2, (4, True): 2}
_FRAME_LENGTHS = (128, 256, 320, 400, 400, 512, 512, 800, 1024, 2048)


def _count(rng: Random, low: float, high: float) -> int:
    return round(log_uniform(rng, low, high))


def _width(rng: Random, low: float, high: float) -> int:
    return channels_near(rng, log_uniform(rng, low, high))


def _indices(net: GraphBuilder, *shape: int) -> Tensor:
    return net.add(ops.Constant(shape, dtype="int64"))


def _recurrent(net: GraphBuilder, rng: Random) -> list[Tensor]:
    """Three layers of different cells and sizes. A streaming model takes one step in each call."""
    steps = 1 if rng.random() < 0.15 else _count(rng, 4, 400)
    batch = 1 if rng.random() < 0.7 else _count(rng, 2, 40)
    x = net.input("sequence", (steps, batch, _width(rng, 16, 512)))
    for _ in range(3):
        cell = weighted_choice(rng, {"LSTM": 10, "GRU": 7, "RNN": 1})
        x = net.add(ops.Recurrent(cell, units=_width(rng, 32, 640), directions=rng.choice((1, 1, 2))), x)
        if x.shape[1] > 1:
            x = net.add(ops.Transpose((0, 2, 1, 3)), x)
        x = net.add(ops.Reshape((steps, batch, x.elements // (steps * batch))), x)
    return [net.add(ops.Dense(_width(rng, 8, 256)), x)]


def _compressed(net: GraphBuilder, rng: Random) -> list[Tensor]:
    """Dense layers with quantised weights, on one token or on many."""
    tokens = 1 if rng.random() < 0.45 else _count(rng, 2, 300)
    widest = 2600 if tokens == 1 else 1600
    x = net.input("tokens", (1, tokens, nearest_multiple(log_uniform(rng, 128, widest), 64)))
    for _ in range(5):
        bits, int8_products = weighted_choice(rng, _COMPRESSIONS)
        features = nearest_multiple(log_uniform(rng, 192, widest), 64)
        x = net.add(ops.CompressedDense(features, rng.random() < 0.5, bits, int8_products), x)
        if rng.random() < 0.5:
            x = net.add(ops.LayerNorm(axis=2), x)
    return [x]


def _vocabulary(net: GraphBuilder, rng: Random) -> list[Tensor]:
    """A decoder's gated MLP and its last layer, whose weights fit no cache."""
    tokens = rng.choice((1, 1, _count(rng, 8, 64), _count(rng, 8, 200)))
    width = nearest_multiple(log_uniform(rng, 256, 1280), 64)
    x = net.add(ops.RmsNorm(axis=2), net.input("tokens", (1, tokens, width)))
    hidden = ops.Dense(width * rng.choice((2, 3)), bias=False)
    gate = net.add(ops.Activation("Swish"), net.add(hidden, x))
    x = net.add(ops.Dense(width, bias=False), net.add(ops.Binary("Mul"), gate, net.add(hidden, x)))
    weights_left = _count(rng, 28e6, 39e6) - 3 * width * hidden.features
    return [net.add(ops.Dense(weights_left // width, bias=False), x)]


def _window(rank: int, size: int, stride: int = 1, dilation: int = 1) -> tuple[Shape, Shape, Shape, Shape]:
    """Returns the kernel, stride, pads and dilation of a window that is the same along every axis."""
    return (size,) * rank, (stride,) * rank, (dilation * (size - 1) // 2,) * 2 * rank, (dilation,) * rank


def _layers_of_any_rank(net: GraphBuilder, rng: Random, x: Tensor, kernels: tuple[int, ...], widest: int) -> Tensor:
    """Adds convolutions, norms and pools along as many axes as `x` has, and a transposed convolution."""
    rank = len(x.shape) - 2
    for _ in range(4):
        channels = _width(rng, widest / 16, widest)
        stride = rng.choice((1, 1, 2)) if min(x.shape[2:]) > 8 else 1
        dilation = rng.choice((1, 1, 1, 2, 3, 8)) if rank == 1 and stride == 1 else 1
        x = net.add(ops.Conv(*_window(rank, rng.choice(kernels), stride, dilation), channels=channels), x)
        if rng.random() < 0.25:
            x = net.add(ops.GroupNorm(channels), x)
        x = net.add(_RELU, x)
        if rng.random() < 0.3:
            x = net.add(ops.Conv(*_window(rank, max(rng.choice(kernels), 3)), channels=channels, groups=channels), x)
        if rng.random() < 0.25:
            x = net.add(ops.Pool(*_window(rank, 3, stride), function=rng.choice(("Max", "Average"))), x)
    stride = rng.choice((2, 2, 4, 8)) if rank == 1 else 2
    window = _window(rank, stride * rng.choice((1, 2)) if rank == 1 else 2, stride)
    return net.add(ops.ConvTranspose(*window, channels=_width(rng, 8, widest / 4), output_padding=(0,) * rank), x)


def _signal(net: GraphBuilder, rng: Random) -> list[Tensor]:
    """Spectrograms, and layers along time."""
    sound = net.input("sound", (1, _count(rng, 2500, 24_000), 1))
    lengths = rng.sample(_FRAME_LENGTHS, 2)
    spectra = [net.add(ops.STFT(length, step=length // rng.choice((2, 3, 4))), sound) for length in lengths]
    # Many exports compute a spectrogram as a convolution.
    length = rng.choice(_FRAME_LENGTHS)
    filters = ops.Conv((length,), stride=(length // 2,), pads=(0, 0), dilation=(1,), channels=length + 2, bias=False)
    spectra.append(net.add(filters, net.add(ops.Reshape((1, 1, sound.elements)), sound)))
    frames = net.input("frames", (1, rng.choice((1, 13, 40, 64, 80, 128)), _count(rng, 32, 8000)))
    return [*spectra, _layers_of_any_rank(net, rng, frames, kernels=(1, 3, 3, 5, 7, 9, 15, 31), widest=512)]


def _volume(net: GraphBuilder, rng: Random) -> list[Tensor]:
    """Layers on a video or a scan."""
    side = _count(rng, 12, 64)
    x = net.input("volume", (1, rng.choice((1, 3, 16)), _count(rng, 4, 32), side, side))
    return [_layers_of_any_rank(net, rng, x, kernels=(1, 3, 3), widest=128)]


def _image(net: GraphBuilder, rng: Random) -> list[Tensor]:
    """Operators on one feature map, side by side. Their results are large outputs."""
    height, width = (nearest_multiple(side, 4) for side in image_size(rng, 16, 200))
    if rng.random() < 0.4:
        height = width = rng.choice((32, 64, 128, 128))
    channels = nearest_multiple(log_uniform(rng, 8, 128), rng.choice((4, 16)))
    x = net.add(_RELU, net.add(conv2d(channels, kernel=3), net.input("image", (1, 3, height, width))))

    def after_conv(op: ops.Op, *operands: Tensor) -> Tensor:
        y = net.add(op, x, *operands)
        return net.add(conv2d(_width(rng, 4, 64), kernel=1), y) if rng.random() < 0.6 else y

    grid = net.input("grid", (1, height, _count(rng, 4, 1.5 * width), 2))
    results = [after_conv(ops.GridSample(weighted_choice(rng, {"linear": 5, "nearest": 1})), grid)]
    others: list[ops.Op] = [
        ops.DepthToSpace(2),
        ops.SpaceToDepth(2),
        ops.GroupNorm(rng.choice((1, 4, channels // 4, channels))),
        conv2d(channels, kernel=rng.choice((9, 11, 13, 21, 31)), groups=channels),
        conv2d(channels, kernel=rng.choice(((1, 7), (11, 1), (1, 21), (9, 1))), groups=channels),
        conv2d(_width(rng, 8, 160), kernel=1),
    ]
    return results + [after_conv(op) for op in rng.sample(others, 4)]


def _segmentation(net: GraphBuilder, rng: Random) -> list[Tensor]:
    """Widely dilated convolutions on a small map, and the enlarging of maps into large outputs."""
    side = rng.choice((16, 32, 64, _count(rng, 10, 64), _count(rng, 10, 64)))
    x = net.add(conv2d(_width(rng, 64, 320), kernel=1), net.input("features", (1, 32, side, side)))
    for _ in range(2):
        dilated = conv2d(_width(rng, 48, 192), kernel=3, dilation=_count(rng, side / 6, min(side * 1.3, 36)))
        x = net.add(_RELU, net.add(dilated, x))

    def enlarged(x: Tensor, most_elements: int, modes: dict[str, float]) -> Tensor:
        scales = [scale for scale in (2, 3, 4, 8, 16) if scale == 2 or x.elements * scale**2 <= most_elements]
        size = side * rng.choice(scales[-3:])
        mode = weighted_choice(rng, modes)
        coordinates = "asymmetric" if mode == "nearest" else rng.choice(("half_pixel", "align_corners"))
        return net.add(ops.Resize((*x.shape[:2], size, size), mode, coordinates), x)

    classes = net.add(conv2d(rng.choice((2, 19, 21, 150, _count(rng, 3, 200))), kernel=1), x)
    image = net.input("image", (1, rng.choice((3, 3, 16)), side, side))
    return [
        enlarged(classes, 8_000_000, {"linear": 4, "nearest": 1}),
        enlarged(image, 100_000, {"cubic": 3, "linear": 1}),
    ]


def _indexing(net: GraphBuilder, rng: Random) -> list[Tensor]:
    """Selections from a list of candidates, as in a detector's head, and their inverses."""
    rows = _count(rng, 50, 12_000)
    columns = _count(rng, 4, 300)
    picked = _count(rng, 2, rows)
    x = net.add(ops.Dense(columns), net.input("candidates", (1, rows, 16)))
    scores = net.add(ops.Reduce("Max", axes=(2,), keep=False), x)
    ranked = rng.choice((scores, scores, net.add(ops.Reshape((1, prod(x.shape))), x), x))
    axis = len(ranked.shape) - 1
    elements = net.add(ops.GatherElements(axis=1), x, _indices(net, 1, picked, columns))
    blocks = net.add(ops.GatherND(), x, _indices(net, picked, 2))
    return [
        scores,
        net.add(ops.TopK(axis, count=_count(rng, 1, min(ranked.shape[axis], 1000))), ranked),
        net.add(ops.ScatterElements(axis=1), x, _indices(net, 1, picked, columns), elements),
        net.add(ops.ScatterND(), x, _indices(net, picked, 2), blocks),
        net.add(ops.CumSum(axis=rng.choice((1, 2))), elements),
        net.add(ops.Softmax(axis=1), elements),
        net.add(ops.Tile(rng.choice(((2, 1), (1, 4), (3, 1)))), blocks),
        net.add(ops.Gather(axis=1), x, _indices(net, picked)),
    ]


# What a network may be made of, with its weight.
_FORMS: dict[Callable[[GraphBuilder, Random], list[Tensor]], float] = {
    _recurrent: 3,
    _compressed: 2.5,
    _vocabulary: 1.2,
    _signal: 2,
    _volume: 1,
    _image: 2,
    _segmentation: 1.6,
    _indexing: 1.2,
}


def random_operators(rng: Random) -> Graph:
    """Returns a small network with several operators of one sort."""
    net = GraphBuilder()
    return net.build(*weighted_choice(rng, _FORMS)(net, rng)).without_dead_nodes()
