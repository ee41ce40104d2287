"""Files as real exporters write them."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from support import EXPORTS, labels, parse, read, run_onnx

import hwprof
from hwprof.graph.fusion import FusionRules
from hwprof.graph.loader import open_model
from hwprof.graph.onnx_io.inputs import settle_inputs
from hwprof.graph.onnx_io.reader import from_onnx


def shapes_for(name, batch=3):
    if name.startswith("encoder"):
        return {"tokens": (batch, 70), "mask": (batch, 70)}
    return {} if name == "keras" else {"image": (batch, 3, 32, 32)}


def graph_of(name):
    return from_onnx(open_model(EXPORTS / f"{name}.onnx"), shapes_for(name)).graph


@pytest.mark.parametrize("name", sorted(path.stem for path in EXPORTS.glob("*.onnx")))
def test_shapes_equal_the_runtimes_and_kernels_carry_the_files_names(name, toy):
    model, graph = open_model(EXPORTS / f"{name}.onnx"), graph_of(name)
    feed = {tensor.name: np.ones(tensor.shape, tensor.dtype) for tensor in settle_inputs(model, shapes_for(name))[0]}
    assert [tensor.shape for tensor in graph.outputs] == [output.shape for output in run_onnx(model, feed)]
    if "int8" not in name:
        prediction = hwprof.load_predictor(toy).predict(EXPORTS / f"{name}.onnx", shapes_for(name))
        assert {n for kernel in prediction.kernels for n in kernel.nodes} <= {node.name for node in model.graph.node}
        assert not prediction.unknown_operators


@pytest.mark.parametrize(
    "names",
    [
        ("detector-dynamo", "detector-torchscript-11", "detector-float16"),
        ("encoder-dynamo", "encoder-torchscript-14", "encoder-int8-dynamic"),
        ("plain-torchscript-9", "plain-torchscript-13", "plain-int8-qdq"),
    ],
)
def test_every_export_of_one_network_has_the_same_macs(names):
    assert len({graph_of(name).macs for name in names}) == 1


def test_a_float16_file_is_predicted_at_the_profiles_precision(toy):
    half, full = hwprof.load_predictor(toy).predict_many(EXPORTS / f"detector-{n}.onnx" for n in ("float16", "dynamo"))
    assert half.latency_ms == pytest.approx(full.latency_ms)


def test_spelled_out_layer_norm_and_gelu_are_recognised():
    found = labels(graph_of("encoder-torchscript-14"))
    assert {"LayerNorm", "Gelu"} <= set(found)
    assert not {"Erf", "Sqrt"} & set(found)


def test_qdq_pairs_fold_into_int8_kernels():
    kernels = [k for k in FusionRules().kernels(graph_of("plain-int8-qdq")) if k.macs]
    assert [(k.kind, k.label) for k in kernels] == [
        ("conv/int8", "Conv+Quantize"),
        ("conv/int8", "Conv+Quantize"),
        ("dense/int8", "Dense+Quantize"),
    ]


def test_a_branch_on_a_shape_is_followed():
    text = """(float[1,W] x) => (y) {
        s = Size(x) four = Constant<value = int64 {4}>() same = Equal(s, four)
        y = If(same) <then_branch = t () => (a) { a = Relu(x) }, else_branch = e () => (b) { b = Tanh(x) }>
    }"""
    assert [labels(read(text, shapes={"x": (1, size)})) for size in (4, 5)] == [["Relu"], ["Tanh"]]


def test_a_shape_in_external_data_is_read():
    model = parse("(float[1,8] x) => (y) { y = Reshape(x, s) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([2, 4]), "s"))
    onnx.save(model, "m.onnx", save_as_external_data=True, size_threshold=0)
    assert from_onnx(open_model(Path("m.onnx"))).graph.outputs[0].shape == (2, 4)


def test_integer_operators_stay_int8_across_a_pool():
    text = """(uint8[1,1,9,9] x) => (y) <float s = {1}, uint8 z = {0}, uint8[1,1,2,2] w = {1,1,1,1}> {
        a = QLinearConv(x, s, z, w, s, z, s, z) p = MaxPool<kernel_shape=[2,2]>(a)
        y = QLinearConv(p, s, z, w, s, z, s, z)
    }"""
    assert [kernel.kind for kernel in FusionRules().kernels(read(text)) if kernel.macs] == ["conv/int8"] * 2
