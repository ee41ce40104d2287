"""The building blocks of CNNs, with random settings."""

from collections.abc import Callable
from math import gcd
from random import Random

from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder, conv2d, crop, pool2d
from hwprof.graph.graph import Tensor
from hwprof.profiler.collect.sampling.draws import channels_near

_HARD_SIGMOID = ops.Activation("HardSigmoid", (1 / 6, 0.5))
_ACTIVATIONS = {
    ops.Activation("Relu"): 12,
    ops.Activation("Clip", (0.0, 6.0)): 3,
    ops.Activation("Swish"): 3,
    ops.Activation("HardSwish"): 2,
    _HARD_SIGMOID: 1,
    ops.Activation("LeakyRelu", (0.1,)): 2,
    ops.Activation("Gelu"): 1,
    ops.Activation("Mish"): 0.3,
    ops.Activation("Elu", (1.0,)): 0.3,
    ops.Activation("Tanh"): 0.3,
}
_ADD, _MUL = ops.Binary("Add"), ops.Binary("Mul")


class Blocks(GraphBuilder):
    """Each block takes a tensor, the channels that it should give, and a stride."""

    def __init__(self, rng: Random) -> None:
        super().__init__()
        self.rng = rng
        self.activation = rng.choices(list(_ACTIVATIONS), list(_ACTIVATIONS.values()))[0]
        # Most exporters fold batch norm, and runtimes compile such graphs sooner.
        self.batch_norm = rng.random() < 0.25

    def activate(self, x: Tensor) -> Tensor:
        y = self.add(self.activation, x)
        # Hard swish as PyTorch exports it before opset 14.
        return self.add(_MUL, x, y) if self.activation == _HARD_SIGMOID else y

    def conv(
        self,
        x: Tensor,
        channels: int,
        kernel: int | tuple[int, int] = 1,
        stride: int = 1,
        groups: int = 1,
        dilation: int = 1,
        linear: bool = False,
    ) -> Tensor:
        groups = gcd(groups, channels, x.shape[1])
        x = self.add(conv2d(channels, kernel, stride, groups=groups, dilation=dilation, bias=not self.batch_norm), x)
        if self.batch_norm:
            x = self.add(ops.BatchNorm(), x)
        return x if linear else self.activate(x)

    def depthwise(self, x: Tensor, stride: int, linear: bool = False) -> Tensor:
        kernel = self.rng.choices((3, 5, 7), (6, 3, 1))[0]
        dilation = 2 if stride == 1 and self.rng.random() < 0.06 else 1
        return self.conv(x, x.shape[1], kernel, stride, x.shape[1], dilation, linear)

    def pool(self, x: Tensor, stride: int) -> Tensor:
        kernel = self.rng.choices((3, 5, 9), (12, 1, 1))[0] if stride == 1 else 3
        return self.add(pool2d(self.rng.choice(("Max", "Max", "Average")), kernel, stride), x)

    def narrower(self, channels: int, *shares: float) -> int:
        return max(int(channels * self.rng.choice(shares)), 4)

    def shortcut(self, x: Tensor, y: Tensor, stride: int) -> Tensor:
        if x.shape != y.shape:
            x = self.conv(x, y.shape[1], 1, stride, linear=True)
        return self.activate(self.add(_ADD, y, x))

    def excite(self, x: Tensor) -> Tensor:
        squeezed = self.conv(self.add(ops.Reduce("Mean", (2, 3)), x), self.narrower(x.shape[1], 1 / 4, 1 / 16, 1 / 24))
        gate = self.rng.choice((ops.Activation("Sigmoid"), _HARD_SIGMOID))
        return self.add(_MUL, x, self.add(gate, self.add(conv2d(x.shape[1], 1), squeezed)))

    def plain(self, x: Tensor, channels: int, stride: int) -> Tensor:
        if stride > 1 and min(x.shape[2:]) > 3 and self.rng.random() < 0.6:
            window = self.rng.choice((2, 2, 3))
            op = ops.Pool((window,) * 2, (2, 2), (0,) * 4, (1, 1), self.rng.choice(("Max", "Max", "Average")))
            x, stride = self.add(op, x), 1
        kernel = self.rng.choices((1, 3, 5, 7), (2, 12, 3, 1))[0]
        if self.rng.random() < 0.05 and min(x.shape[2:]) > kernel:
            x = self.add(ops.Pad((0, 0, 1, 1), (0, 0, 1, 1), self.rng.choice(("constant", "reflect"))), x)
            return self.activate(self.add(conv2d(channels, kernel, stride, valid=True), x))
        x = self.conv(x, channels, kernel, stride, dilation=self.rng.choices((1, 2, 4, 6), (20, 2, 1, 1))[0])
        return self.add(ops.LRN(5), x) if self.rng.random() < 0.06 else x

    def residual(self, x: Tensor, channels: int, stride: int) -> Tensor:
        y = self.conv(self.conv(x, channels, 3, stride), channels, 3, linear=True)
        return self.shortcut(x, self.excite(y) if self.rng.random() < 0.1 else y, stride)

    def bottleneck(self, x: Tensor, channels: int, stride: int) -> Tensor:
        middle = self.narrower(channels, 0.25, 0.25, 0.5, 1)
        groups = self.rng.choices((1, 2, 4, 8, 32, max(middle // 8, 1), max(middle // 16, 1)), (10, 1, 1, 1, 2, 1, 1))[
            0
        ]
        y = self.conv(self.conv(self.conv(x, middle), middle, 3, stride, groups), channels, linear=True)
        return self.shortcut(x, y, stride)

    def inverted(self, x: Tensor, channels: int, stride: int) -> Tensor:
        channels = max(channels // 16 * 8, 8)
        y = self.depthwise(self.conv(x, min(x.shape[1], channels) * self.rng.choice((2, 3, 4, 6, 6))), stride)
        y = self.conv(self.excite(y) if self.rng.random() < 0.35 else y, channels, linear=True)
        return self.add(_ADD, x, y) if x.shape == y.shape else y

    def separable(self, x: Tensor, channels: int, stride: int) -> Tensor:
        return self.conv(self.depthwise(x, stride, linear=self.rng.random() < 0.3), channels)

    def branches(self, x: Tensor, channels: int, stride: int) -> Tensor:
        if stride > 1:
            x = self.pool(x, stride)
        if self.rng.random() < 0.4:
            x = self.conv(x, self.narrower(channels, 1 / 8, 1 / 4))
            return self.add(ops.Concat(), self.conv(x, channels // 2), self.conv(x, channels // 2, 3))
        paths = [self.conv(x, self.narrower(channels, 1 / 4, 3 / 8))]
        for kernel in self.rng.sample((3, 3, 5, 7), 2):
            y, width = (
                self.conv(x, self.narrower(channels, 1 / 16, 1 / 8, 1 / 4)),
                self.narrower(channels, 1 / 8, 3 / 8),
            )
            factored = kernel == 7 or self.rng.random() < 0.1
            paths.append(
                self.conv(self.conv(y, width, (1, kernel)), width, (kernel, 1))
                if factored
                else self.conv(y, width, kernel)
            )
        return self.add(ops.Concat(), *paths, self.conv(self.pool(x, 1), self.narrower(channels, 1 / 8)))

    def dense(self, x: Tensor, channels: int, stride: int) -> Tensor:
        def prepared(tensor: Tensor) -> Tensor:
            return self.activate(self.add(ops.BatchNorm(), tensor))

        if stride > 1:
            x = self.pool(self.conv(prepared(x), channels, linear=True), stride)
        growth = self.rng.choice((12, 16, 24, 32, 32, 48))
        for _ in range(2):
            x = self.add(ops.Concat(), x, self.conv(self.conv(prepared(x), 4 * growth), growth, 3, linear=True))
        return x

    def shuffled(self, x: Tensor, channels: int, stride: int) -> Tensor:
        groups = self.rng.choice((2, 3, 4, 8))
        channels = max(channels // (4 * groups), 1) * 4 * groups
        y = self.add(ops.ChannelShuffle(groups), self.conv(x, channels // 4, groups=groups))
        y = self.conv(self.depthwise(y, stride, linear=True), channels, groups=groups, linear=True)
        if stride > 1:
            return self.activate(self.add(ops.Concat(), y, self.pool(x, stride)))
        return self.shortcut(x, y, stride)

    def split(self, x: Tensor, channels: int, stride: int) -> Tensor:
        half = channels // 2
        if stride > 1 or x.shape[1] != 2 * half:
            kept, y = self.conv(self.depthwise(x, stride, linear=True), half), x
        else:
            stops = [(x.shape[0], end, *x.shape[2:]) for end in (half, 2 * half)]
            kept, y = (self.add(ops.Slice((0, stop[1] - half, 0, 0), stop, (1,) * 4), x) for stop in stops)
        if self.rng.random() < 0.3:
            return self.conv(self.add(ops.Concat(), kept, self.residual(y, half, stride)), 2 * half)
        y = self.conv(self.depthwise(self.conv(y, half), stride, linear=True), half)
        return self.add(ops.ChannelShuffle(2), self.add(ops.Concat(), kept, y))

    def channels_last(self, x: Tensor, channels: int, stride: int) -> Tensor:
        if stride > 1 or x.shape[1] != channels:
            x = self.add(conv2d(channels, stride, stride, valid=True), x)
        y = self.add(ops.Transpose((0, 2, 3, 1)), self.conv(x, channels, 7, groups=channels, linear=True))
        y = self.add(ops.Dense(4 * channels), self.add(ops.LayerNorm(3), y))
        y = self.add(ops.Dense(channels), self.add(ops.Activation("Gelu"), y))
        return self.add(_ADD, x, self.add(ops.Transpose((0, 3, 1, 2)), y))

    def classifier(self, x: Tensor) -> Tensor:
        if x.elements < 30_000 * x.shape[0] and self.rng.random() < 0.3:
            x = self.add(ops.Reshape((x.shape[0], x.elements // x.shape[0])), x)
            for _ in range(self.rng.randint(1, 2)):
                width = min(self.rng.choice((128, 256, 512, 1024, 4096)), 2**24 // x.shape[1] // 64 * 64)
                x = self.activate(self.add(ops.Dense(width), x))
        else:
            if self.rng.random() < 0.4:
                x = self.conv(x, channels_near(self.rng, min(x.shape[1] * 4, 1280)))
            whole = ops.Pool(x.shape[2:], (1, 1), (0,) * 4, (1, 1), "Average")
            x = self.add(whole if self.rng.random() < 0.15 else ops.Reduce("Mean", (2, 3)), x)
            x = self.add(ops.Reshape(x.shape[:2]), x)
        x = self.add(ops.Dense(self.rng.choice((10, 100, 1000, 1000))), x)
        return self.add(ops.Softmax(1), x) if self.rng.random() < 0.4 else x

    def decoder(self, x: Tensor, skips: list[Tensor]) -> list[Tensor]:
        """Segmentation has a head at the last level, and detection one at each."""
        levels = []
        for skip in reversed(skips):
            if self.rng.random() < 0.4 and all(2 * a >= b for a, b in zip(x.shape[2:], skip.shape[2:], strict=True)):
                kernel, pad, extra = self.rng.choice(((2, 0, 0), (2, 0, 0), (4, 1, 0), (3, 1, 1)))
                op = ops.ConvTranspose((kernel,) * 2, (2, 2), (pad,) * 4, (1, 1), skip.shape[1], (extra,) * 2)
                x = self.activate(self.add(op, x))
                if x.shape != skip.shape:
                    x = self.add(ops.Slice((0,) * 4, skip.shape, (1,) * 4), x)
            else:
                x = self.conv(x, skip.shape[1]) if self.rng.random() < 0.5 else x
                modes = self.rng.choice((("nearest", "asymmetric"), ("linear", "half_pixel")))
                x = self.add(ops.Resize(x.shape[:2] + skip.shape[2:], *modes), x)
            adds = x.shape == skip.shape and self.rng.random() < 0.5
            x = self.conv(self.add(_ADD if adds else ops.Concat(), x, skip), skip.shape[1], 3)
            levels.append(x)
        return [self._head(level) for level in (levels if levels and self.rng.random() < 0.6 else [x])]

    def _head(self, x: Tensor) -> Tensor:
        channels = self.rng.choice((1, 2, 3, 19, 21, 85, 255, self.rng.randint(4, 128), self.rng.randint(4, 40)))
        x = self.conv(x, channels, self.rng.choice((1, 3)), linear=True)
        endings: list[ops.Op] = [ops.Softmax(1), ops.Activation("Sigmoid"), ops.ArgMax(1), ops.Transpose((0, 2, 3, 1))]
        if min(x.shape[2:]) > 2:
            endings.append(crop(x.shape, (0, 0, 1, 1)))
        return self.add(self.rng.choice(endings), x) if self.rng.random() < 0.45 else x


Block = Callable[[Blocks, Tensor, int, int], Tensor]
BLOCKS: dict[Block, float] = {
    Blocks.plain: 3,
    Blocks.residual: 2,
    Blocks.bottleneck: 2.5,
    Blocks.inverted: 3,
    Blocks.separable: 1,
    Blocks.branches: 2,
    Blocks.dense: 1,
    Blocks.shuffled: 1,
    Blocks.split: 1.2,
    Blocks.channels_last: 0.5,
}
