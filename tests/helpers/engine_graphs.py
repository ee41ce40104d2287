"""Random graphs over every template of the HLS engine, with sizes that divide neither its lanes nor its tiles."""

from math import gcd
from random import Random

from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder, conv2d

ACTIVATIONS = [
    *(ops.Activation(name) for name in ("Relu", "Relu", "Sigmoid", "Tanh", "Swish", "HardSwish", "Gelu", "Mish")),
    ops.Activation("Clip", (-0.5, 6.0)),
    ops.Activation("LeakyRelu", (0.1,)),
    ops.Activation("HardSigmoid", (0.2, 0.5)),
    ops.Activation("Elu", (1.0,)),
    ops.Activation("Selu", (1.67, 1.05)),
    ops.Activation("Softplus"),
]


class Steps(GraphBuilder):
    def __init__(self, rng):
        super().__init__()
        self.rng = rng

    def window(self, x, largest=5, dilations=(1, 1, 2, 3)):
        while True:
            kernel, stride, dilation = (
                tuple(self.rng.choice(choices) for _ in "yx")
                for choices in (range(1, largest + 1), (1, 1, 2, 3), dilations)
            )
            pads = tuple(self.rng.randrange(size) for size in kernel * 2)
            spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
            if all(x.shape[2 + axis] + pads[axis] + pads[2 + axis] >= spans[axis] for axis in (0, 1)):
                return kernel, stride, pads, dilation

    def convolution(self, x):
        return self.add(ops.Conv(*self.window(x), self.rng.randint(2, 37), bias=self.rng.random() < 0.7), x)

    def grouped(self, x):
        groups = self.rng.choice((2, 3, 5))
        x = self.add(conv2d(groups * self.rng.randint(1, 7), 1), x)
        return self.add(ops.Conv(*self.window(x, 3), groups * self.rng.randint(1, 9), groups), x)

    def depthwise(self, x):
        return self.add(ops.Conv(*self.window(x), x.shape[1], x.shape[1]), x)

    def pool(self, x):
        flags = (self.rng.random() < 0.5 for _ in range(2))
        return self.add(ops.Pool(*self.window(x, 3, (1,)), self.rng.choice(("Max", "Average")), *flags), x)

    def activation(self, x):
        return self.add(self.rng.choice(ACTIVATIONS), x)

    def batch_norm(self, x):
        return self.add(ops.BatchNorm(), x)

    def constant(self, x):
        constant = self.add(self.rng.choice((ops.Constant((x.shape[1], 1, 1)), ops.Constant((), 0.75))))
        function = self.rng.choice(("Add", "Sub", "Mul", "Div"))
        return self.add(ops.Binary(function), *(x, constant)[:: 1 if function == "Div" else self.rng.choice((1, -1))])

    def merge(self, x):
        return self.add(
            ops.Binary(self.rng.choice(("Add", "Add", "Sub", "Mul"))), x, self.add(conv2d(x.shape[1], 3), x)
        )

    def gate(self, x):
        squeezed = self.add(conv2d(x.shape[1], 1), self.add(ops.Reduce(self.rng.choice(("Mean", "Max")), (2, 3)), x))
        return self.add(ops.Binary("Mul"), self.add(ops.Activation("Sigmoid"), squeezed), x)

    def concat(self, x):
        if self.rng.random() < 0.25:
            return self.add(ops.Concat(self.rng.choice((2, 3))), x, self.activation(x))
        return self.add(ops.Concat(1), *(self.add(conv2d(self.rng.randint(1, 11), 1), x) for _ in "ab"), x)

    def crop(self, x):
        starts = (0, *(self.rng.randrange((size + 2) // 3) for size in x.shape[1:]))
        stops = (x.shape[0], *(size - self.rng.randrange((size + 2) // 3) for size in x.shape[1:]))
        return self.add(ops.Slice(starts, stops, (1, *(self.rng.choice((1, 1, 2)) for _ in "cyx"))), x)

    def pad(self, x):
        channels, value = self.rng.choice(((0, 0.0), (0, 0.0), (0, -7.5), (9, 0.0)))
        pads = ((0, self.rng.randint(0, channels), self.rng.randint(0, 3), self.rng.randint(0, 3)) for _ in "ab")
        padded = self.add(ops.Pad(*pads, "constant", value), x)
        return self.convolution(padded) if self.rng.random() < 0.5 else padded

    def shuffle(self, x):
        groups = self.rng.choice((2, 3, 4))
        x = x if gcd(x.shape[1], groups) == groups else self.add(conv2d(groups * self.rng.randint(2, 9), 1), x)
        return self.add(ops.ChannelShuffle(groups), x)

    def classifier(self, x):
        if self.rng.random() < 0.4:
            x = self.add(ops.Reduce(self.rng.choice(("Mean", "Sum")), (2, 3), keep=False), x)
        else:
            x = self.add(ops.Transpose((0, 2, 3, 1)), x) if self.rng.random() < 0.5 else x
            x = self.add(ops.Reshape((x.shape[0], x.elements // x.shape[0])), x)
        x = self.add(
            ops.Dense(self.rng.randint(5, 40)), self.activation(self.add(ops.Dense(self.rng.randint(5, 40)), x))
        )
        return [x, self.add(ops.ArgMax(1), x)]

    def stereo(self, x):
        sides = (self.add(conv2d(channels, 3), x) for channels in [self.rng.randint(2, 19)] * 2)
        return [self.add(ops.ArgMax(3), self.add(ops.Correlation(self.rng.randint(2, 41)), *sides))]

    def channels_last(self, x):
        return [self.add(ops.Dense(self.rng.randint(2, 19)), self.add(ops.Transpose((0, 2, 3, 1)), x))]


BODIES = [
    "convolution",
    "convolution",
    "grouped",
    "depthwise",
    "pool",
    "pool",
    "activation",
    "activation",
    "batch_norm",
    "constant",
    "merge",
    "gate",
    "concat",
    "crop",
    "pad",
    "shuffle",
]


def random_graph(seed):
    rng = Random(seed)
    net = Steps(rng)
    shape = (rng.choice((1, 1, 2)), rng.randint(2, 13), rng.randint(5, 21), rng.randint(5, 45))
    if rng.random() < 0.15:
        x = net.convolution(net.add(ops.Transpose((0, 3, 1, 2)), net.input("x", (shape[0], *shape[2:], shape[1]))))
    else:
        x = net.input("x", shape)
    for _ in range(rng.randint(3, 7)):
        x = getattr(net, rng.choice(BODIES))(x)
    return net.build(*rng.choice((net.classifier, net.stereo, net.channels_last, lambda x: [x]))(x))
