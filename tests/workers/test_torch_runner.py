"""The GPU worker's graph runner against ONNX Runtime, on an NVIDIA card if there is one, and else on the CPU."""

import sys
from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch
from support import EXPORTS, parse, random_feed, read, run_onnx

from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder
from hwprof.graph.loader import open_model
from hwprof.graph.onnx_io.reader import from_onnx
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.ops.activations import ATTRIBUTES
from hwprof.graph.weights import random_weights
from hwprof.profiler.collect.sampling.sampler import Sampler, Target
from hwprof.profiler.devices.gpu import GPU, write_plan
from hwprof.profiler.devices.launch import WORKERS

sys.path.append(str(WORKERS))
import torch_steps
from torch_runner import GraphRunner

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
X = (2, 6, 9, 11)
ONES = (1, 1)
# Each is an operator and the shapes of its inputs.
CASES = [
    *[(ops.Activation(name, tuple(defaults.values())), X) for name, defaults in ATTRIBUTES.items()],
    (ops.Activation("Clip", (0.0, 0.5)), X),
    (ops.Activation("HardSigmoid", (1 / 6, 0.5)), X),
    *[(ops.Binary(name), X, (6, 1, 1)) for name in torch_steps.BINARIES],
    *[(ops.Reduce(name, (1, 3), keep), X) for name in torch_steps.REDUCTIONS for keep in (True, False)],
    (ops.Conv((3, 3), (2, 1), (2, 1, 2, 1), (2, 1), 4, groups=2), X),
    (ops.Conv((3, 2), ONES, (0, 1, 2, 0), ONES, 5, bias=False), X),
    (ops.Conv((3,), (2,), (1, 1), (1,), 4), (2, 6, 9)),
    (ops.Conv((2, 2, 2), (1, 1, 1), (0,) * 6, (1, 1, 1), 4), (1, 2, 4, 5, 6)),
    (ops.ConvTranspose((3, 3), (2, 2), (1, 1, 1, 1), ONES, 4, (1, 0), groups=2), X),
    (ops.ConvTranspose((4, 3), (2, 2), (0, 1, 2, 0), ONES, 4, (0, 0)), X),
    *[
        (ops.Pool((3, 3), (2, 2), pads, ONES, function, ceil, count), (2, 6, 10, 11))
        for pads in ((1, 1, 1, 1), (0, 1, 2, 0))
        for function, count in (("Max", False), ("Average", False), ("Average", True))
        for ceil in (False, True)
    ],
    (ops.Pool((2, 2), ONES, (0, 0, 0, 0), (2, 2), "Max"), X),
    *[(ops.Pad((0, 0, 1, 2), (0, 0, 3, 0), mode, 0.5), X) for mode in ("constant", "reflect", "edge")],
    (ops.Resize((2, 6, 18, 22)), X),
    *[(ops.Resize((2, 6, 18, 25), m, c), X) for m in ("linear", "cubic") for c in ("half_pixel", "align_corners")],
    (ops.Slice((0, 1, 0, 9), (2, 5, 9, -1), (1, 1, 2, -2)), X),
    (ops.Slice((0, 1, 0, 1), (2, 5, 9, 11), (1, 1, 2, 3)), X),
    (ops.Dense(7), X),
    (ops.Dense(7, bias=False), (3, 5)),
    (ops.MatMul(), X, (6, 11, 4)),
    (ops.BatchNorm(), X),
    (ops.LayerNorm(2), X),
    (ops.LRN(3, 0.1), X),
    (ops.Softmax(1), X),
    (ops.ArgMax(1), X),
    (ops.ArgMax(3, True), X),
    (ops.Correlation(5), X, X),
    (ops.Correlation(70), (1, 3, 2, 150), (1, 3, 2, 150)),
    (ops.Concat(2), X, X),
    (ops.Reshape((12, 99)), X),
    (ops.Transpose((3, 0, 2, 1)), X),
    (ops.ChannelShuffle(2), X),
    (ops.Activation("Swish", (1.702,)), X),
    (ops.RmsNorm(3), X),
    *[(ops.GroupNorm(groups), X) for groups in (2, 6)],
    *[(ops.Recurrent(cell, 5, directions), (7, 2, 4)) for cell in ("LSTM", "GRU", "RNN") for directions in (1, 2)],
    *[(ops.GridSample(mode), X, (2, 4, 5, 2)) for mode in ("linear", "cubic")],
    (ops.CumSum(2), X),
    (ops.TopK(3, 4), X),
    (ops.Tile((1, 2, 1, 3)), X),
    (ops.DepthToSpace(2), (2, 8, 3, 5)),
    (ops.SpaceToDepth(2), (2, 1, 4, 6)),
]
TEXTS = [
    "(float[5,3] x, int64[2,4] i) => (y) { y = Gather<axis=1>(x, i) }",
    "(float[5,3] x, int64[2,3] i) => (y) { y = GatherElements(x, i) }",
    "(float[5,3,4] x, int64[6,2] i) => (y) { y = GatherND(x, i) }",
    "(float[5,3] x, int64[1,3] i, float[1,3] u) => (y) { y = ScatterElements(x, i, u) }",
    "(float[5,3,4] x, int64[1,2] i, float[1,4] u) => (y) { y = ScatterND(x, i, u) }",
    "(float[1,3] x) => (y) <int64[2] s = {4, 3}> { y = Expand(x, s) }",
    "(float[9] x) => (y) { i = Cast<to=6>(x) y = Cast<to=1>(i) }",
    "(float[9] x) => (y) { l = Log(x) n = IsNaN(l) y = Not(n) }",
    *[
        f"(float[9] x, float[9] z) => (y) {{ c = {name}(x, z) y = Where(c, x, z) }}"
        for name in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
    ],
    *[
        f"(float[9] x, float[9] z) => (y) {{ n = Neg(z) a = Less(x, z) b = Less(x, n) y = {name}(a, b) }}"
        for name in ("And", "Or", "Xor")
    ],
]


def run(graph, weights, feed, floats=torch.float32):
    runner = GraphRunner(str(write_plan(graph, weights, Path("plan.npz"))), DEVICE, floats)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        outputs = runner.run([runner.convert(feed[name]).to(DEVICE) for name in runner.inputs])
    return [output.cpu().numpy() for output in outputs]


def assert_like_the_runtime(graph, model=None):
    weights = random_weights(graph)
    feed = random_feed(graph)
    references = run_onnx(model or to_onnx(graph, weights, opset=14), feed)
    for ours, reference in zip(run(graph, weights, feed), references, strict=True):
        scale = np.abs(np.nan_to_num(reference.astype(float), posinf=0)).mean()
        np.testing.assert_allclose(ours, reference, rtol=1e-3, atol=1e-4 * scale, strict=True)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].label)
def test_each_operator(case):
    op, *shapes = case
    builder = GraphBuilder()
    inputs = [builder.input(f"x{index}", shape) for index, shape in enumerate(shapes)]
    assert_like_the_runtime(builder.build(builder.add(op, *inputs)))


@pytest.mark.parametrize("text", TEXTS)
def test_operators_that_only_files_have(text):
    assert_like_the_runtime(read(text), parse(text))


def test_no_operator_is_left_out():
    tested = [case[0] for case in CASES] + [node.op for text in TEXTS for node in read(text).nodes]
    lacking = {"Quantize", "CompressedDense", "STFT", "FreeTranspose"}
    assert set(ops.__all__) - {type(op).__name__ for op in tested} == {"Op", "Shape", "Windowed", *lacking}
    assert {op.label for op in tested} >= {*torch_steps.PLAIN, *torch_steps.ACTIVATIONS}


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 20))])
def test_sampled_networks(seed):
    sampler = Sampler(None, 5)
    sampler.prepare(Target(adapt=GPU.for_unit("CPU").device_kind.adapt), [])
    graph = sampler.draw(Random(seed)).record.graph
    if isinstance(graph.nodes[-1].op, ops.ArgMax):  # Near ties may fall either way.
        graph = graph.part(graph.nodes[:-1] or graph.nodes)
    assert_like_the_runtime(graph)


@pytest.mark.parametrize("floats", [torch.float32, torch.float16])
@pytest.mark.parametrize("name", ["detector-dynamo", "encoder-dynamo", "encoder-torchscript-14", "keras"])
def test_real_exports_run(name, floats):
    shapes = {"detector": {"image": (1, 3, 32, 32)}, "encoder": {"tokens": (1, 9), "mask": (1, 9)}}
    graph = from_onnx(open_model(EXPORTS / f"{name}.onnx"), shapes.get(name.split("-")[0])).graph
    outputs = run(graph, random_weights(graph), random_feed(graph), floats)
    assert [output.shape for output in outputs] == [tensor.shape for tensor in graph.outputs]
