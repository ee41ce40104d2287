"""The building blocks of CNNs, with random settings."""

from collections.abc import Callable
from math import gcd
from random import Random

from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder, conv2d, pool2d
from hwprof.graph.graph import Tensor
from hwprof.profiler.collect.sampling.draws import weighted_choice

ADD = ops.Binary("Add")
GLOBAL_MEAN = ops.Reduce("Mean", axes=(2, 3))
TO_CHANNELS_LAST = ops.Transpose((0, 2, 3, 1))
TO_CHANNELS_FIRST = ops.Transpose((0, 3, 1, 2))
_MUL = ops.Binary("Mul")
_HARD_SIGMOID = ops.Activation("HardSigmoid", (1 / 6, 0.5))
# The activations of a network, with their weights.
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
_POOL_FUNCTIONS = ("Max", "Max", "Average")
# Most exporters fold batch norm, and runtimes compile such graphs sooner.
_BATCH_NORM_SHARE = 0.25
_FEWEST_CHANNELS = 4


def unpadded_pool(function: str, kernel: tuple[int, ...], stride: int) -> ops.Pool:
    """Returns a "Max" or "Average" pool without padding."""
    return ops.Pool(kernel=kernel, stride=(stride, stride), pads=(0, 0, 0, 0), dilation=(1, 1), function=function)


class CnnBuilder(GraphBuilder):
    """Builds one random CNN, whose activation and use of batch norm are drawn once.

    Each method adds nodes after the tensor `x`, and returns their result. Those in `BLOCKS` also take the channels
    that the block should give, and its stride. With `linear`, a layer has no activation.
    """

    def __init__(self, rng: Random) -> None:
        super().__init__()
        self.rng = rng
        self._activation = weighted_choice(rng, _ACTIVATIONS)
        self._has_batch_norm = self.chance(_BATCH_NORM_SHARE)

    def chance(self, probability: float) -> bool:
        """Returns True with this probability."""
        return self.rng.random() < probability

    def activate(self, x: Tensor) -> Tensor:
        """Adds the network's activation."""
        y = self.add(self._activation, x)
        # Hard swish as PyTorch exports it before opset 14.
        return self.add(_MUL, x, y) if self._activation == _HARD_SIGMOID else y

    def conv(
        self,
        x: Tensor,
        channels: int,
        *,
        kernel: int | tuple[int, int] = 1,
        stride: int = 1,
        groups: int = 1,
        dilation: int = 1,
        linear: bool = False,
    ) -> Tensor:
        """Adds a convolution with any batch norm and the activation, in as many of `groups` as divide its channels."""
        groups = gcd(groups, channels, x.shape[1])
        op = conv2d(channels, kernel, stride, groups=groups, dilation=dilation, bias=not self._has_batch_norm)
        x = self.add(op, x)
        if self._has_batch_norm:
            x = self.add(ops.BatchNorm(), x)
        return x if linear else self.activate(x)

    def plain(self, x: Tensor, channels: int, stride: int) -> Tensor:
        """Adds one convolution, as in VGG or AlexNet. A pool before it may take over the stride."""
        if stride > 1 and min(x.shape[2:]) > 3 and self.chance(0.6):
            window = self.rng.choice((2, 2, 3))
            x = self.add(unpadded_pool(self.rng.choice(_POOL_FUNCTIONS), kernel=(window, window), stride=2), x)
            stride = 1
        kernel = weighted_choice(self.rng, {1: 2, 3: 12, 5: 3, 7: 1})
        if self.chance(0.05) and min(x.shape[2:]) > kernel:
            margins = (0, 0, 1, 1)
            x = self.add(ops.Pad(margins, margins, mode=self.rng.choice(("constant", "reflect"))), x)
            return self.activate(self.add(conv2d(channels, kernel, stride, valid=True), x))
        dilation = weighted_choice(self.rng, {1: 20, 2: 2, 4: 1, 6: 1})
        x = self.conv(x, channels, kernel=kernel, stride=stride, dilation=dilation)
        return self.add(ops.LRN(size=5), x) if self.chance(0.06) else x

    def residual(self, x: Tensor, channels: int, stride: int) -> Tensor:
        """Adds ResNet's basic block."""
        y = self.conv(x, channels, kernel=3, stride=stride)
        y = self.conv(y, channels, kernel=3, linear=True)
        if self.chance(0.1):
            y = self._squeeze_and_excite(y)
        return self._add_shortcut(x, y, stride)

    def bottleneck(self, x: Tensor, channels: int, stride: int) -> Tensor:
        """Adds ResNet's bottleneck block, or with groups that of ResNeXt or RegNet."""
        middle = self._narrower(channels, 0.25, 0.25, 0.5, 1)
        group_counts = (1, 2, 4, 8, 32, max(middle // 8, 1), max(middle // 16, 1))
        (groups,) = self.rng.choices(group_counts, weights=(10, 1, 1, 1, 2, 1, 1))
        y = self.conv(x, middle)
        y = self.conv(y, middle, kernel=3, stride=stride, groups=groups)
        y = self.conv(y, channels, linear=True)
        return self._add_shortcut(x, y, stride)

    def inverted_residual(self, x: Tensor, channels: int, stride: int) -> Tensor:
        """Adds MobileNetV2's block, with about half of `channels`, since it expands them inside."""
        channels = max(channels // 16 * 8, 8)
        expansion = self.rng.choice((2, 3, 4, 6, 6))
        y = self.conv(x, min(x.shape[1], channels) * expansion)
        y = self._depthwise(y, stride)
        if self.chance(0.35):
            y = self._squeeze_and_excite(y)
        y = self.conv(y, channels, linear=True)
        return self.add(ADD, x, y) if x.shape == y.shape else y

    def separable(self, x: Tensor, channels: int, stride: int) -> Tensor:
        """Adds a depthwise and a pointwise convolution, as in MobileNetV1."""
        x = self._depthwise(x, stride, linear=self.chance(0.3))
        return self.conv(x, channels)

    def branches(self, x: Tensor, channels: int, stride: int) -> Tensor:
        """Adds parallel convolutions whose results are joined: SqueezeNet's fire module, or an Inception module."""
        if stride > 1:
            x = self._pool(x, stride)
        return self._fire(x, channels) if self.chance(0.4) else self._inception(x, channels)

    def densely_connected(self, x: Tensor, channels: int, stride: int) -> Tensor:
        """Adds two of DenseNet's layers, after its transition layer if there is a stride."""

        def preactivated(tensor: Tensor) -> Tensor:
            return self.activate(self.add(ops.BatchNorm(), tensor))

        if stride > 1:
            x = self.conv(preactivated(x), channels, linear=True)
            x = self._pool(x, stride)
        growth = self.rng.choice((12, 16, 24, 32, 32, 48))
        for _ in range(2):
            y = self.conv(preactivated(x), 4 * growth)
            y = self.conv(y, growth, kernel=3, linear=True)
            x = self.add(ops.Concat(), x, y)
        return x

    def shuffled(self, x: Tensor, channels: int, stride: int) -> Tensor:
        """Adds ShuffleNetV1's unit."""
        groups = self.rng.choice((2, 3, 4, 8))
        channels = max(channels // (4 * groups), 1) * 4 * groups
        y = self.conv(x, channels // 4, groups=groups)
        y = self.add(ops.ChannelShuffle(groups), y)
        y = self._depthwise(y, stride, linear=True)
        y = self.conv(y, channels, groups=groups, linear=True)
        if stride > 1:
            return self.activate(self.add(ops.Concat(), y, self._pool(x, stride)))
        return self._add_shortcut(x, y, stride)

    def split(self, x: Tensor, channels: int, stride: int) -> Tensor:
        """Adds a block that works on only half of the channels: ShuffleNetV2's unit, or a CSPNet's stage."""
        half = channels // 2
        if stride > 1 or x.shape[1] != 2 * half:
            kept = self.conv(self._depthwise(x, stride, linear=True), half)
            y = x
        else:
            kept = self._slice_channels(x, 0, half)
            y = self._slice_channels(x, half, 2 * half)
        if self.chance(0.3):
            y = self.residual(y, half, stride)
            return self.conv(self.add(ops.Concat(), kept, y), 2 * half)
        y = self.conv(y, half)
        y = self._depthwise(y, stride, linear=True)
        y = self.conv(y, half)
        return self.add(ops.ChannelShuffle(2), self.add(ops.Concat(), kept, y))

    def channels_last(self, x: Tensor, channels: int, stride: int) -> Tensor:
        """Adds ConvNeXt's block, whose dense layers work with the channels last."""
        if stride > 1 or x.shape[1] != channels:
            x = self.add(conv2d(channels, kernel=stride, stride=stride, valid=True), x)
        y = self.conv(x, channels, kernel=7, groups=channels, linear=True)
        y = self.add(TO_CHANNELS_LAST, y)
        y = self.add(ops.LayerNorm(axis=3), y)
        y = self.add(ops.Dense(4 * channels), y)
        y = self.add(ops.Activation("Gelu"), y)
        y = self.add(ops.Dense(channels), y)
        y = self.add(TO_CHANNELS_FIRST, y)
        return self.add(ADD, x, y)

    def _fire(self, x: Tensor, channels: int) -> Tensor:
        x = self.conv(x, self._narrower(channels, 1 / 8, 1 / 4))
        return self.add(ops.Concat(), self.conv(x, channels // 2), self.conv(x, channels // 2, kernel=3))

    def _inception(self, x: Tensor, channels: int) -> Tensor:
        paths = [self.conv(x, self._narrower(channels, 1 / 4, 3 / 8))]
        for kernel in self.rng.sample((3, 3, 5, 7), 2):
            y = self.conv(x, self._narrower(channels, 1 / 16, 1 / 8, 1 / 4))
            width = self._narrower(channels, 1 / 8, 3 / 8)
            if kernel == 7 or self.chance(0.1):
                y = self.conv(y, width, kernel=(1, kernel))
                y = self.conv(y, width, kernel=(kernel, 1))
            else:
                y = self.conv(y, width, kernel=kernel)
            paths.append(y)
        pooled = self._pool(x, stride=1)
        paths.append(self.conv(pooled, self._narrower(channels, 1 / 8)))
        return self.add(ops.Concat(), *paths)

    def _depthwise(self, x: Tensor, stride: int, linear: bool = False) -> Tensor:
        channels = x.shape[1]
        kernel = weighted_choice(self.rng, {3: 6, 5: 3, 7: 1})
        dilation = 2 if stride == 1 and self.chance(0.06) else 1
        return self.conv(x, channels, kernel=kernel, stride=stride, groups=channels, dilation=dilation, linear=linear)

    def _pool(self, x: Tensor, stride: int) -> Tensor:
        kernel = weighted_choice(self.rng, {3: 12, 5: 1, 9: 1}) if stride == 1 else 3
        return self.add(pool2d(self.rng.choice(_POOL_FUNCTIONS), kernel, stride), x)

    def _slice_channels(self, x: Tensor, start: int, stop: int) -> Tensor:
        batch, _, height, width = x.shape
        return self.add(ops.Slice(starts=(0, start, 0, 0), stops=(batch, stop, height, width), steps=(1, 1, 1, 1)), x)

    def _narrower(self, channels: int, *shares: float) -> int:
        """Returns one of these shares of the channels."""
        return max(int(channels * self.rng.choice(shares)), _FEWEST_CHANNELS)

    def _add_shortcut(self, x: Tensor, y: Tensor, stride: int) -> Tensor:
        """Adds a block's input `x` to its result `y`, through a projection if their shapes differ."""
        if x.shape != y.shape:
            x = self.conv(x, y.shape[1], stride=stride, linear=True)
        return self.activate(self.add(ADD, y, x))

    def _squeeze_and_excite(self, x: Tensor) -> Tensor:
        channels = x.shape[1]
        y = self.add(GLOBAL_MEAN, x)
        y = self.conv(y, self._narrower(channels, 1 / 4, 1 / 16, 1 / 24))
        y = self.add(conv2d(channels, kernel=1), y)
        y = self.add(self.rng.choice((ops.Activation("Sigmoid"), _HARD_SIGMOID)), y)
        return self.add(_MUL, x, y)


Block = Callable[[CnnBuilder, Tensor, int, int], Tensor]
# The blocks that a stage may be made of, with their weights.
BLOCKS: dict[Block, float] = {
    CnnBuilder.plain: 3,
    CnnBuilder.residual: 2,
    CnnBuilder.bottleneck: 2.5,
    CnnBuilder.inverted_residual: 3,
    CnnBuilder.separable: 1,
    CnnBuilder.branches: 2,
    CnnBuilder.densely_connected: 1,
    CnnBuilder.shuffled: 1,
    CnnBuilder.split: 1.2,
    CnnBuilder.channels_last: 0.5,
}
