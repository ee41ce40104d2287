from random import Random

import numpy as np
import onnx
import pytest
from support import LIGHT_MODELS, labels, own_shapes, random_feed, run_onnx, runtime_shapes

from hwprof.errors import ShapeError
from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder, conv2d
from hwprof.graph.loader import open_model
from hwprof.graph.onnx_io.reader import from_onnx
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.ops.activations import ATTRIBUTES, FUNCTIONS
from hwprof.graph.serialize import graph_from_json, graph_to_json
from hwprof.graph.weights import random_weights
from hwprof.profiler.collect.sampling.sampler import Sampler


def sampled(seed):
    return Sampler(None, 20).draw(Random(seed)).record.graph


def structure(graph):
    return [(node.op.label, node.output.shape, node.layer.macs) for node in graph.nodes if node.inputs]


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 60))])
def test_sampled_graphs_have_the_runtimes_shapes_and_survive_onnx_and_json(seed):
    graph = sampled(seed)
    assert own_shapes(graph) == runtime_shapes(graph)
    model = to_onnx(graph, random_weights(graph))
    onnx.checker.check_model(model, full_check=True)
    if not any(node.op.label in ("GridSample", "STFT", "Dense4Bit", "Dense8Bit") for node in graph.nodes):
        assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 13)]
    assert all(np.isfinite(output).all() for output in run_onnx(model, random_feed(graph)))
    assert structure(from_onnx(model).graph) == structure(graph)
    restored = graph_from_json(graph_to_json(graph))
    assert [(node.op, node.inputs) for node in restored.nodes] == [(node.op, node.inputs) for node in graph.nodes]


@pytest.mark.parametrize(
    ("name", "giga_macs", "mega_parameters"),
    [("resnet50", 4.09, 25.56), ("vgg19", 19.63, 143.67), ("densenet121", 2.83, 7.98), ("squeezenet", 0.35, 1.24)],
)
def test_costs_match_torchvisions_published_table(name, giga_macs, mega_parameters):
    graph = from_onnx(open_model(LIGHT_MODELS / f"light_{name}.onnx")).graph
    assert graph.macs / 1e9 == pytest.approx(giga_macs, abs=0.006)
    # Ours also count batch norm's running statistics.
    assert graph.parameters / 1e6 == pytest.approx(mega_parameters, rel=0.025)


def test_costs_of_a_grouped_strided_dilated_convolution():
    builder = GraphBuilder()
    y = builder.add(conv2d(12, 3, 2, groups=4, dilation=2), builder.input("x", (2, 8, 9, 20)))
    graph = builder.build(y)
    assert y.shape == (2, 12, 5, 10)
    assert (graph.macs, graph.parameters, y.bytes) == (2 * 12 * 5 * 10 * 9 * 2, 12 * 2 * 9 + 12, 4800)


@pytest.mark.parametrize(("width", "disparities"), [(5, 2), (5, 9), (64, 16), (65, 64), (150, 128)])
@pytest.mark.parametrize("most_elements", [1 << 23, 1500])
def test_correlation_is_lowered_to_its_definition_and_recognised(width, disparities, most_elements, monkeypatch):
    monkeypatch.setattr("hwprof.graph.onnx_io.correlation._MOST_PRODUCT_ELEMENTS", most_elements)
    builder = GraphBuilder()
    images = [builder.input(name, (2, 4, 3, width)) for name in "lr"]
    graph = builder.build(builder.add(ops.Correlation(disparities), *images))
    model = to_onnx(graph, {})
    feed = random_feed(graph)
    shifted = [feed["r"][..., np.maximum(np.arange(width) - d, 0)] for d in range(disparities)]
    expected = np.stack([(feed["l"] * right).sum(axis=1) for right in shifted], axis=-1)
    np.testing.assert_allclose(run_onnx(model, feed)[0], expected, atol=1e-5)
    assert [node.op for node in from_onnx(model).graph.nodes] == [ops.Correlation(disparities)]
    for node in model.graph.node:
        node.doc_string = ""
    assert "MatMul" in labels(from_onnx(model).graph)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_formula_of_an_activation_agrees_with_the_runtime(name):
    op = ops.Activation(name, tuple(ATTRIBUTES[name].values()))
    builder = GraphBuilder()
    graph = builder.build(builder.add(op, builder.input("x", (81,))))
    x = np.linspace(-10, 10, 81, dtype=np.float32)
    (expected,) = run_onnx(to_onnx(graph, {}), {"x": x})
    np.testing.assert_allclose(FUNCTIONS[name](x, *op.parameters), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        (conv2d(8, 11, valid=True), [(1, 3, 9, 9)]),
        (conv2d(8, 3, groups=2), [(1, 3, 9, 9)]),
        (ops.Binary("Add"), [(1, 3, 9, 9), (1, 4, 9, 9)]),
        (ops.Concat(), [(1, 3, 9, 9), (1, 3, 8, 9)]),
        (ops.Reshape((1, 5)), [(1, 6)]),
        (ops.MatMul(), [(2, 3), (4, 2)]),
    ],
)
def test_impossible_shapes_are_refused(op, shapes):
    builder = GraphBuilder()
    with pytest.raises(ShapeError):
        builder.add(op, *(builder.input(f"x{i}", shape) for i, shape in enumerate(shapes)))
