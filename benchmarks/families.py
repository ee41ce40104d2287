"""Random variants of published CNN families: width, depth and image size vary. `collect` never uses these."""

import random

import numpy as np
from onnx_nets import Net


def _start(rng, sizes=(128, 160, 192, 224, 256)):
    net, size = Net(rng), rng.choice(sizes)
    return net, net.image(size, size), size


def _eights(value):
    return max(8, round(value / 8) * 8)


def vgg(rng):
    net, x, size = _start(rng, (64, 96, 128, 160))
    width = rng.choice((16, 24, 32, 48, 64))
    for factor in (1, 2, 4, 8, 8):
        for _ in range(rng.randint(1, 3)):
            x = net.conv(x, width * factor, 3)
        x = net.pool(x, 2, 2)
    x = net.op("Flatten", x, channels=x[1] * (size // 32) ** 2)
    for _ in range(2):
        x = net.act(net.linear(x, rng.choice((256, 512, 1024))), "Relu")
    return net.finish(net.linear(x, 100))


def resnet(rng):
    net, x, _ = _start(rng)
    width, bottleneck = rng.choice((24, 32, 48, 64)), rng.random() < 0.5
    x = net.pool(net.conv(x, width, 7, 2), 3, 2, pad=1)
    for stage in range(4):
        for block in range(rng.randint(1, 3)):
            stride, channels = 2 if stage and not block else 1, width << stage
            if bottleneck:
                y = net.conv(net.conv(net.conv(x, channels), channels, 3, stride), 4 * channels, act=None)
            else:
                y = net.conv(net.conv(x, channels, 3, stride), channels, 3, act=None)
            skip = x if x[1] == y[1] and stride == 1 else net.conv(x, y[1], 1, stride, act=None)
            x = net.act(net.op("Add", y, skip), "Relu")
    return net.finish(net.classify(x))


def _inverted_residuals(rng, act, kernels, excite):
    net, x, _ = _start(rng)
    scale = rng.uniform(0.5, 1.4)
    x = net.conv(x, _eights(32 * scale), 3, 2, act=act)
    for width, most, stride in ((16, 1, 1), (24, 2, 2), (40, 3, 2), (80, 4, 2), (112, 3, 1), (192, 3, 2), (320, 1, 1)):
        kernel, expansion = rng.choice(kernels), rng.choice((3, 4, 6)) if width > 16 else 1
        for block in range(rng.randint(1, most)):
            y = net.conv(x, x[1] * expansion, act=act) if expansion > 1 else x
            y = net.conv(y, y[1], kernel, 1 if block else stride, groups=y[1], act=act)
            y = net.conv(excite(net, x, y), _eights(width * scale), act=None)
            x = net.op("Add", x, y) if block else y
    return net.finish(net.classify(net.conv(x, 1280, act=act)))


def mobilenet_v2(rng):
    return _inverted_residuals(rng, "Relu6", (3,), lambda net, x, y: y)


def efficientnet(rng):
    return _inverted_residuals(rng, "SiLU", (3, 5), lambda net, x, y: net.squeeze_excite(y, x[1] // 4, "SiLU"))


def squeezenet(rng):
    net, x, _ = _start(rng)
    scale = rng.uniform(0.6, 1.5)
    x = net.conv(x, _eights(64 * scale), rng.choice((3, 7)), 2, norm=False, pad=0)
    for widths in ((64, 64), (128, 128), (192, 192, 256, 256)):
        x = net.pool(x, 3, 2, ceil_mode=1)
        for width in widths:
            x, expanded = net.conv(x, _eights(width * scale / 4), norm=False), _eights(width * scale)
            x = net.concat(net.conv(x, expanded, norm=False), net.conv(x, expanded, 3, norm=False))
    return net.finish(net.op("GlobalAveragePool", net.conv(x, rng.choice((100, 1000)), norm=False)))


def densenet(rng):
    net, x, _ = _start(rng)
    growth = rng.choice((16, 24, 32))
    x = net.pool(net.conv(x, 2 * growth, 7, 2), 3, 2, pad=1)
    for stage in range(4):
        for _ in range(rng.randint(2, 4 + stage)):
            y = net.conv(net.act(net.norm(x), "Relu"), 4 * growth)
            x = net.concat(x, net.conv(y, growth, 3, act=None, norm=False))
        x = net.act(net.norm(x), "Relu")
        if stage < 3:
            x = net.pool(net.conv(x, x[1] // 2, act=None, norm=False), 2, 2, "AveragePool")
    return net.finish(net.classify(x))


def regnet(rng):
    net, x, _ = _start(rng)
    group, width, excite = rng.choice((8, 16, 24)), rng.uniform(32, 72), rng.random() < 0.5
    x = net.conv(x, 32, 3, 2)
    for stage in range(4):
        channels = max(round(width * 2.2**stage / group), 2) * group
        for block in range(rng.randint(1, 2 + stage)):
            stride = 1 if block else 2
            y = net.conv(net.conv(x, channels), channels, 3, stride, groups=channels // group)
            y = net.conv(net.squeeze_excite(y, x[1] // 4) if excite else y, channels, act=None)
            x = net.act(net.op("Add", y, x if block else net.conv(x, channels, 1, 2, act=None)), "Relu")
    return net.finish(net.classify(x))


def unet(rng):
    net, x, _ = _start(rng, (64, 96, 128, 160))
    width, learned, skips = rng.choice((8, 16, 24, 32)), rng.random() < 0.5, []
    for level in range(rng.randint(3, 4)):
        skips.append(net.conv(net.conv(x, width << level, 3), width << level, 3))
        x = net.pool(skips[-1], 2, 2)
    x = net.conv(x, 2 * x[1], 3)
    for skip in reversed(skips):
        if learned:
            stored = net.weights(x[1], skip[1], 2, 2, fan_in=x[1]), net.weights(skip[1])
            x = net.op("ConvTranspose", x, *stored, channels=skip[1], strides=[2, 2])
        else:
            x = net.op("Resize", x, "", net.constant([1, 1, 2, 2]), mode="linear")
        x = net.conv(net.conv(net.concat(skip, x), skip[1], 3), skip[1], 3)
    return net.finish(net.conv(x, rng.choice((1, 2, 21)), act=None, norm=False))


def shufflenet_v2(rng):
    net, x, size = _start(rng)
    half = rng.choice((24, 58, 88, 122))
    x, size = net.pool(net.conv(x, 24, 3, 2), 3, 2, pad=1), size // 4
    for most in (4, 6, 4):
        size //= 2
        for block in range(rng.randint(2, most)):
            if block:
                ends = ((0, half), (half, 2 * half))
                kept, y = (
                    net.op("Slice", x, *(net.constant([v], np.int64) for v in (*e, 1)), channels=half) for e in ends
                )
            else:
                kept, y = net.conv(net.conv(x, x[1], 3, 2, groups=x[1], act=None), half), x
            y = net.conv(net.conv(net.conv(y, half), half, 3, 1 if block else 2, groups=half, act=None), half)
            x = net.op("Reshape", net.concat(kept, y), net.constant([1, 2, half, size, size], np.int64))
            x = net.op("Transpose", x, perm=[0, 2, 1, 3, 4])
            x = net.op("Reshape", x, net.constant([1, -1, size, size], np.int64))
        half *= 2
    return net.finish(net.classify(net.conv(x, 1024)))


def yolo(rng):
    net, x, _ = _start(rng, (192, 256, 320))
    width, levels = rng.choice((8, 16, 24)), []

    def cross_stage(x, channels):
        y = net.conv(x, channels // 2, act="SiLU")
        for _ in range(rng.randint(1, 2)):
            y = net.op("Add", y, net.conv(net.conv(y, y[1], act="SiLU"), y[1], 3, act="SiLU"))
        return net.conv(net.concat(y, net.conv(x, channels // 2, act="SiLU")), channels, act="SiLU")

    x = net.conv(x, width, 6, 2, act="SiLU", pad=2)
    for stage in range(1, 5):
        x = cross_stage(net.conv(x, width << stage, 3, 2, act="SiLU"), width << stage)
        levels.append(x)
    pooled = [net.conv(x, x[1] // 2, act="SiLU")]
    for _ in range(3):
        pooled.append(net.pool(pooled[-1], 5, 1, pad=2))
    heads = [net.conv(net.concat(*pooled), x[1], act="SiLU")]
    for skip in (levels[2], levels[1]):
        larger = net.op("Resize", net.conv(heads[-1], skip[1], act="SiLU"), "", net.constant([1, 1, 2, 2]))
        heads.append(cross_stage(net.concat(larger, skip), skip[1]))
    return net.finish(*(net.conv(head, 75, act="Sigmoid", norm=False) for head in heads))


FAMILIES = {
    family.__name__: family
    for family in (vgg, resnet, mobilenet_v2, squeezenet, densenet, efficientnet, regnet, unet, shufflenet_v2, yolo)
}


def write_networks(folder, count, seed, names=tuple(FAMILIES)):
    """Writes `count` networks, taking the families in turn, and returns their paths."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for index in range(count):
        name = names[index % len(names)]
        paths.append(folder / f"{name}-{seed}-{index}.onnx")
        if not paths[-1].exists():
            paths[-1].write_bytes(FAMILIES[name](random.Random(f"{seed}-{index}")).SerializeToString())
    return paths
