"""Random whole networks, and single kernels cut from them."""

from random import Random

from hwprof.graph import ops
from hwprof.graph.fusion import FusionRules
from hwprof.graph.graph import Graph
from hwprof.graph.kernel import Kernel
from hwprof.profiler.collect.sampling.blocks import BLOCKS, Blocks
from hwprof.profiler.collect.sampling.draws import batch_size, channels_near, image_size, log_uniform
from hwprof.zoo.rcnet.space import RcnetSpace
from hwprof.zoo.stereo.space import StereoSpace


def random_cnn(rng: Random) -> Graph:
    """Few blocks a stage, since a repeated block costs time and teaches nothing."""
    net = Blocks(rng)
    size = image_size(rng, 32, 128) if rng.random() < 0.2 else image_size(rng, 112, 448)
    shape = (batch_size(rng), rng.choices((3, 1, 4), (12, 1, 1))[0], *size)
    if rng.random() < 0.08:  # Keras's layout.
        x = net.add(ops.Transpose((0, 3, 1, 2)), net.input("image", (shape[0], *size, shape[1])))
    else:
        x = net.input("image", shape)
    width = log_uniform(rng, 18, 140)
    kernel, stride = rng.choices(((3, 1), (3, 2), (5, 2), (7, 2), (4, 4), (11, 4), (5, 1)), (5, 8, 1, 4, 1, 0.5, 0.5))[
        0
    ]
    x = net.conv(x, channels_near(rng, width * rng.uniform(0.5, 1)), kernel, stride)
    styles = rng.choices(list(BLOCKS), list(BLOCKS.values()), k=rng.choice((1, 1, 2, 3)))
    skips = []
    for stage in range(rng.choice((3, 4, 4, 5, 5))):
        block, channels = rng.choice(styles), channels_near(rng, min(width, 2048))
        for index in range(rng.choice((1, 2, 2, 3))):
            halves = index == 0 and min(x.shape[2:]) > 6 and (stage > 0 or rng.random() < 0.6)
            if halves:
                skips.append(x)
            x = block(net, x, channels, 2 if halves else 1)
        width *= rng.uniform(1.4, 2.4)
    return net.build(*net.decoder(x, skips[-rng.randint(1, 4) :]) if rng.random() < 0.27 else [net.classifier(x)])


def random_stereo(rng: Random) -> Graph:
    """Mostly bands of rows, which cost per pixel what a frame costs."""
    frame = round(log_uniform(rng, 8, 400)), round(log_uniform(rng, 96, 1400))
    space = StereoSpace(frame, rng.choice((32, 48, 64, 64, 96, 128, 128, 128, 192, 256)))
    return space.to_graph(space.sample(rng))


def random_rcnet(rng: Random) -> Graph:
    form, sides = ("cifar", (24, 32, 32, 32, 48, 64)) if rng.random() < 0.7 else ("imagenet", (96, 128, 160, 224))
    space = RcnetSpace(form, (rng.choice(sides),) * 2, rng.choice((10, 100, 1000)))
    return space.to_graph(space.sample(rng))


def lone_kernel(graph: Graph, rng: Random) -> Graph:
    """One of the graph's kernels as a model of its own. Rare kinds are as likely as common ones."""
    by_kind: dict[str, list[Kernel]] = {}
    for kernel in FusionRules().kernels(graph):
        if kernel.nodes and kernel.kind not in ("reshape", "gather"):
            by_kind.setdefault(kernel.kind, []).append(kernel)
    return graph.part(rng.choice(rng.choice(list(by_kind.values()))).nodes)
