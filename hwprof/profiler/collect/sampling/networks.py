"""Random whole networks, and single kernels cut from them."""

from random import Random

from hwprof.graph.fusion import FusionRules
from hwprof.graph.graph import Graph, Tensor
from hwprof.graph.kernel import Kernel
from hwprof.profiler.collect.sampling.blocks import BLOCKS, TO_CHANNELS_FIRST, CnnBuilder
from hwprof.profiler.collect.sampling.draws import batch_size, channels_near, image_size, log_uniform, weighted_choice
from hwprof.profiler.collect.sampling.heads import add_classifier, add_decoder
from hwprof.zoo.rcnet.space import RcnetSpace
from hwprof.zoo.stereo.network import towers_graph
from hwprof.zoo.stereo.paper_space import PaperSpace
from hwprof.zoo.stereo.real_time_space import RealTimeSpace

_SMALL_IMAGE_SHARE = 0.2
# Images with their channels last are Keras's layout.
_CHANNELS_LAST_SHARE = 0.08
_DECODER_SHARE = 0.27
_FIRST_STAGE_HALVES_SHARE = 0.6
# The kernel and stride of the first convolution, with their weight.
_STEMS = {(3, 1): 5, (3, 2): 8, (5, 2): 1, (7, 2): 4, (4, 4): 1, (11, 4): 0.5, (5, 1): 0.5}
_MOST_CHANNELS = 2048
_SMALLEST_HALVED_SIDE = 7
_CIFAR_FORM_SHARE = 0.7
_PAPER_STEREO_SHARE = 0.3
_TOWERS_ALONE_SHARE = 0.6
_WITH_SCORES_SHARE = 0.5


def random_cnn(rng: Random) -> Graph:
    """Returns a random CNN: a stem, three to five stages of blocks, and a classifier or a decoder.

    A stage has few blocks, since a repeated block costs time and teaches nothing.
    """
    net = CnnBuilder(rng)
    x = _random_image(net)
    width = log_uniform(rng, 18, 140)
    kernel, stride = weighted_choice(rng, _STEMS)
    x = net.conv(x, channels_near(rng, width * rng.uniform(0.5, 1)), kernel=kernel, stride=stride)

    block_type_count = rng.choice((1, 1, 2, 3))
    block_types = rng.choices(list(BLOCKS), list(BLOCKS.values()), k=block_type_count)
    skips = []  # The last feature map of each size.
    for stage in range(rng.choice((3, 4, 4, 5, 5))):
        block = rng.choice(block_types)
        channels = channels_near(rng, min(width, _MOST_CHANNELS))
        for index in range(rng.choice((1, 2, 2, 3))):
            stride = 1
            can_halve = index == 0 and min(x.shape[2:]) >= _SMALLEST_HALVED_SIDE
            if can_halve and (stage > 0 or net.chance(_FIRST_STAGE_HALVES_SHARE)):
                stride = 2
                skips.append(x)
            x = block(net, x, channels, stride)
        width *= rng.uniform(1.4, 2.4)

    if net.chance(_DECODER_SHARE):
        levels = rng.randint(1, 4)
        return net.build(*add_decoder(net, x, skips[-levels:]))
    return net.build(add_classifier(net, x))


def _random_image(net: CnnBuilder) -> Tensor:
    """Adds the network's input, and returns it with its channels first."""
    rng = net.rng
    height, width = image_size(rng, 32, 128) if net.chance(_SMALL_IMAGE_SHARE) else image_size(rng, 112, 448)
    batch = batch_size(rng)
    channels = weighted_choice(rng, {3: 12, 1: 1, 4: 1})
    if net.chance(_CHANNELS_LAST_SHARE):
        return net.add(TO_CHANNELS_FIRST, net.input("image", (batch, height, width, channels)))
    return net.input("image", (batch, channels, height, width))


def random_stereo(rng: Random) -> Graph:
    """Returns a random network of a stereo space: its towers alone, as a CPU runs them, or all of it.

    Most are for bands of rows, which cost per pixel what a whole frame costs.
    """
    disparities = rng.choice((32, 48, 64, 64, 96, 128, 128, 128, 192, 256))
    if rng.random() < _PAPER_STEREO_SHARE:
        paper = PaperSpace((round(log_uniform(rng, 8, 400)), round(log_uniform(rng, 96, 1400))), disparities)
        return paper.to_graph(paper.sample(rng))
    frame = round(log_uniform(rng, 48, 720)), round(log_uniform(rng, 320, 1400))
    space = RealTimeSpace(frame, disparities, on_accelerator=rng.random() < _WITH_SCORES_SHARE)
    genotype = space.sample(rng)
    if rng.random() < _TOWERS_ALONE_SHARE:
        return towers_graph(genotype, genotype.preparation.matched_frame(frame))
    return space.to_graph(genotype)


def random_rcnet(rng: Random) -> Graph:
    """Returns a random network of RCNet's space, in either of its forms."""
    if rng.random() < _CIFAR_FORM_SHARE:
        form = "cifar"
        side = rng.choice((24, 32, 32, 32, 48, 64))
    else:
        form = "imagenet"
        side = rng.choice((96, 128, 160, 224))
    space = RcnetSpace(form, frame=(side, side), classes=rng.choice((10, 100, 1000)))
    return space.to_graph(space.sample(rng))


def lone_kernel(graph: Graph, rng: Random) -> Graph:
    """Returns one of the graph's kernels as a model of its own. Rare kinds are as likely as common ones."""
    by_kind: dict[str, list[Kernel]] = {}
    for kernel in FusionRules().kernels(graph):
        if kernel.nodes and kernel.kind not in ("reshape", "gather"):
            by_kind.setdefault(kernel.kind, []).append(kernel)
    of_one_kind = rng.choice(list(by_kind.values()))
    return graph.part(rng.choice(of_one_kind).nodes)
