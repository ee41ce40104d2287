"""A small ONNX writer for the benchmarks' networks. It shares no code with hwprof, whose sampler it is to test."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Net:
    """Tensors are pairs of a name and a channel count."""

    def __init__(self, rng, opset=17):
        self.rng, self.opset = rng, opset
        self.folded = rng.random() < 0.6
        self.noise = np.random.default_rng(rng.randrange(1 << 30))
        self.nodes, self.stored, self.inputs = [], [], []

    def image(self, height, width, name="image", batch=1):
        self.inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, (batch, 3, height, width)))
        return name, 3

    def constant(self, values, dtype=np.float32):
        self.stored.append(numpy_helper.from_array(np.asarray(values, dtype), f"w{len(self.stored)}"))
        return self.stored[-1].name

    def weights(self, *shape, fan_in=100):
        return self.constant((self.noise.random(shape, dtype=np.float32) - 0.5) * (12 / fan_in) ** 0.5)

    def op(self, kind, x, *others, channels=None, name=None, **attributes):
        name = name or f"/{len(self.nodes)}/{kind}"
        inputs = [value if isinstance(value, str) else value[0] for value in (x, *others)]
        self.nodes.append(helper.make_node(kind, inputs, [name + "_output"], name, **attributes))
        return name + "_output", channels or x[1]

    def norm(self, x):
        scale, variance = (self.constant(1 + self.noise.random(x[1]) / 10) for _ in range(2))
        return self.op("BatchNormalization", x, scale, self.weights(x[1]), self.weights(x[1]), variance)

    def act(self, x, kind):
        if kind == "Relu6":
            return self.op("Clip", x, self.constant(0), self.constant(6))
        if kind == "SiLU":
            return self.op("Mul", x, self.op("Sigmoid", x))
        return self.op(kind, x) if kind else x

    def conv(self, x, channels, k=1, stride=1, groups=1, act="Relu", norm=True, dilation=1, pad=None):
        kernel = (k, k) if isinstance(k, int) else k
        norm = norm and not self.folded
        depth = x[1] // groups
        stored = [self.weights(channels, depth, *kernel, fan_in=depth * kernel[0] * kernel[1])]
        stored += [] if norm else [self.weights(channels)]
        pads = [dilation * (side // 2) if pad is None else pad for side in kernel] * 2
        window = {"kernel_shape": kernel, "strides": [stride] * 2, "pads": pads, "dilations": [dilation] * 2}
        y = self.op("Conv", x, *stored, channels=channels, group=groups, **window)
        return self.act(self.norm(y) if norm else y, act)

    def pool(self, x, k, stride, kind="MaxPool", pad=0, **attributes):
        return self.op(kind, x, kernel_shape=[k, k], strides=[stride] * 2, pads=[pad] * 4, **attributes)

    def concat(self, *parts):
        return self.op("Concat", *parts, channels=sum(channels for _, channels in parts), axis=1)

    def linear(self, x, features):
        stored = self.weights(features, x[1], fan_in=x[1]), self.weights(features)
        return self.op("Gemm", x, *stored, channels=features, transB=1)

    def classify(self, x):
        return self.linear(self.op("Flatten", self.op("GlobalAveragePool", x)), self.rng.choice((10, 100, 1000)))

    def squeeze_excite(self, x, hidden, act="Relu", gate="Sigmoid"):
        y = self.conv(self.op("GlobalAveragePool", x), hidden, act=act, norm=False)
        return self.op("Mul", x, self.conv(y, x[1], act=gate, norm=False))

    def finish(self, *outputs):
        ends = [helper.make_empty_tensor_value_info(name) for name, _ in outputs]
        graph = helper.make_graph(self.nodes, "benchmark", self.inputs, ends, self.stored)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=8)
        return onnx.shape_inference.infer_shapes(model, strict_mode=True)
