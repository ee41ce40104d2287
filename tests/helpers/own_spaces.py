"""A custom space of small convolutions, whose score is a formula. A layer of 0 channels is left out."""

import hwprof
from hwprof.graph.builder import GraphBuilder, conv2d

CHOICES = {f"layer {index}": [0, 8, 16, 32] for index in range(5)}


def build(candidate):
    net = GraphBuilder()
    x = net.add(conv2d(8, 3), net.input("image", (1, 3, 16, 16)))
    for channels in filter(None, candidate.values()):
        x = net.add(conv2d(8, 1), net.add(conv2d(channels, 3), x))
    return net.build(x)


def score(candidate):
    print("A user's function may print.")
    return sum((index + 1) * channels**0.5 for index, channels in enumerate(candidate.values())) / 100


space = hwprof.SearchSpace(choices=CHOICES, build=build, score=score)
