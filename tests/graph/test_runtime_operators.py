"""Files that ONNX Runtime's optimiser and quantisers have saved, and the operators that they bring."""

import logging

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnxruntime import quantization
from support import EXPORTS, labels, parse, read, run_onnx

from hwprof.errors import InputError
from hwprof.graph.fusion import FusionRules
from hwprof.graph.loader import open_model
from hwprof.graph.onnx_io.inputs import settle_inputs
from hwprof.graph.onnx_io.reader import from_onnx

SHAPES = {
    "detector-dynamo": {"image": (1, 3, 32, 32)},
    "plain-torchscript-13": {"image": (1, 3, 32, 32)},
    "encoder-torchscript-14": {"tokens": (1, 70), "mask": (1, 70)},
}


def feed_for(model, shapes=None):
    return {tensor.name: np.ones(tensor.shape, tensor.dtype) for tensor in settle_inputs(model, shapes or {})[0]}


def checked(model, shapes=None, **fed):
    """The model's graph, which must have no guess, no unknown operator, and the shapes that the runtime gives."""
    converted = from_onnx(model, shapes)
    results = run_onnx(model, feed_for(model, shapes) | fed)
    assert [tensor.shape for tensor in converted.graph.outputs] == [result.shape for result in results]
    assert not converted.notes
    assert not [node.op.label for node in converted.graph.nodes if node.layer.kind.startswith("onnx:")]
    return converted.graph


@pytest.mark.parametrize("level", ["ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"])
@pytest.mark.parametrize("name", SHAPES)
def test_an_optimised_file_has_the_originals_macs(name, level):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = "optimised.onnx"
    onnxruntime.InferenceSession(EXPORTS / f"{name}.onnx", options)
    macs = checked(onnx.load("optimised.onnx"), SHAPES[name]).macs
    original = from_onnx(open_model(EXPORTS / f"{name}.onnx"), SHAPES[name]).graph.macs
    # The blocked layout pads channels, and the runtime really multiplies those.
    assert macs == original if level == "ORT_ENABLE_EXTENDED" else macs >= original


@pytest.mark.parametrize("name", SHAPES)
def test_a_file_of_qlinear_operators_has_the_originals_macs_in_int8(name, caplog):
    caplog.set_level(logging.ERROR)
    original = onnx.load(EXPORTS / f"{name}.onnx")
    feeds = [feed_for(original, SHAPES[name]), None]

    class Samples(quantization.CalibrationDataReader):
        def get_next(self):
            return feeds.pop(0)

    macs = from_onnx(original, SHAPES[name]).graph.macs
    quantization.quantize_static(original, "int8.onnx", Samples(), quantization.QuantFormat.QOperator)
    graph = checked(onnx.load("int8.onnx"), SHAPES[name])
    assert graph.macs == macs
    assert any(kernel.kind.endswith("/int8") for kernel in FusionRules().kernels(graph))


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


MS = "com.microsoft"
TOKENS = "float[2,5,32] x"
FUSED = {
    "FusedGemm": ("float[3,8] x", f'y = {MS}.FusedGemm<transB=1,activation="Relu">(x, w)', {"w": (4, 8)}, 96),
    "FusedMatMul": (TOKENS, f"y = {MS}.FusedMatMul<transB=1>(x, x)", {}, 2 * 5 * 5 * 32),
    "FusedMatMul of batches": (
        "float[5,2,32] x",
        f"y = {MS}.FusedMatMul<transB=1,transBatchA=1,transBatchB=1>(x, x)",
        {},
        2 * 5 * 5 * 32,
    ),
    "BiasGelu": (TOKENS, f"y = {MS}.BiasGelu(x, b)", {"b": (32,)}, 0),
    "SkipLayerNorm": (TOKENS, f'n, "", "", y = {MS}.SkipLayerNormalization(x, x, b, b)', {"b": (32,)}, 0),
    "SkipRmsNorm": (TOKENS, f"y = {MS}.SkipSimplifiedLayerNormalization(x, x, b)", {"b": (32,)}, 0),
    "EmbedLayerNorm": (
        "int32[2,5] x",
        f'y, m = {MS}.EmbedLayerNormalization(x, "", w, w, "", b, b)',
        {"w": (9, 32), "b": (32,)},
        0,
    ),
    "Attention": (
        TOKENS,
        f"y = {MS}.Attention<num_heads=4>(x, w, b)",
        {"w": (32, 96), "b": (96,)},
        10 * 32 * 96 + 2 * 2 * 5 * 5 * 32,
    ),
    "Attention's cache": (
        f"{TOKENS}, float[2,2,4,3,8] past",
        f'a, y = {MS}.Attention<num_heads=4>(x, w, b, "", past)',
        {"w": (32, 96), "b": (96,)},
        10 * 32 * 96 + 2 * 2 * 5 * 8 * 32,
    ),
    "MultiHeadAttention": (
        f"{TOKENS}, float[2,7,32] k",
        f"y = {MS}.MultiHeadAttention<num_heads=4>(x, k, k)",
        {},
        2 * 2 * 5 * 7 * 32,
    ),
    "GroupQueryAttention": (
        "float[1,1,64] x, float[1,2,6,8] past",
        f'y, k, v = {MS}.GroupQueryAttention<num_heads=4,kv_num_heads=2>(x, "", "", past, past, last, total)',
        {"last": np.array([6], "int32"), "total": np.array(7, "int32")},
        2 * 7 * 32,
    ),
    "MatMulNBits": (
        TOKENS,
        f"y = {MS}.MatMulNBits<K=32,N=16,bits=4,block_size=32>(x, w, s)",
        {"w": ones(16, 1, 16, dtype="uint8"), "s": (16,)},
        10 * 32 * 16,
    ),
    "GatherBlockQuantized": (
        "int64[2,5] x",
        f"y = {MS}.GatherBlockQuantized<block_size=32,bits=4>(w, x, s)",
        {"w": ones(9, 16, dtype="uint8"), "s": (9, 1)},
        0,
    ),
    "DynamicQuantizeMatMul": (
        TOKENS,
        f"y = {MS}.DynamicQuantizeMatMul(x, w, s)",
        {"w": ones(32, 16, dtype="int8"), "s": (1,)},
        10 * 32 * 16,
    ),
}


@pytest.mark.parametrize("name", FUSED)
def test_a_fused_operator_has_the_runtimes_shape_and_its_parts_macs(name):
    inputs, body, weights, macs = FUSED[name]
    model = parse(f"({inputs}) => (float y) {{ {body} }}", 17, **weights)
    model.graph.output[0].ClearField("type")
    assert checked(model).macs == macs


def test_a_fused_convolution_is_the_plain_pair():
    signature = "(float[1,3,32,32] x) => (float[?,?,?,?] y)"
    fused = read(f'{signature} {{ y = {MS}.FusedConv<activation="Relu",strides=[2,2]>(x, w) }}', w=(8, 3, 3, 3))
    plain = read(f"{signature} {{ c = Conv<strides=[2,2]>(x, w) y = Relu(c) }}", w=(8, 3, 3, 3))
    assert [node.layer for node in fused.nodes] == [node.layer for node in plain.nodes]


def test_quick_gelu_is_swish_at_both_of_its_usual_factors():
    body = f"a = {MS}.QuickGelu<alpha=1.0>(x) y = {MS}.QuickGelu(a)"
    graph = read(f"(float[4,8] x) => (float[4,8] y) {{ {body} }}")
    assert [(node.op.label, node.op.parameters) for node in graph.nodes] == [("Swish", ()), ("Swish", (1.702,))]


@pytest.mark.parametrize(("stored", "bits"), [("INT8", 8), ("FLOAT8E4M3FN", 8), ("INT4", 4)])
def test_quantised_weights_on_floats_are_a_kind_of_their_own(stored, bits):
    model = parse("(float[1,64] x) => (float[1,32] y) { w = DequantizeLinear(q, s) y = MatMul(x, w) }", 21, s=())
    packed = bytes(64 * 32 * bits // 8)
    model.graph.initializer.append(
        onnx.helper.make_tensor("q", getattr(onnx.TensorProto, stored), (64, 32), packed, True)
    )
    (node,) = from_onnx(model).graph.nodes
    assert (node.layer.kind, node.layer.macs, node.layer.parameters) == (f"dense_{bits}bit", 2048, 2048)


def test_a_misfit_after_a_guessed_shape_names_the_operator_and_not_the_file():
    with pytest.raises(InputError, match="cause may be Shrinker, which is not supported"):
        read("(float[1,8] x) => (float[1,2] y) { a = custom.Shrinker(x) y = MatMul(a, w) }", w=(4, 2))


def test_guesses_get_one_note_for_each_operator():
    model = parse("(float[1,8] x) => (float[?,?] y) { a = custom.Odd(x) b = custom.Odd(a) y = custom.Odd(b) }")
    (note,) = from_onnx(model).notes
    assert "Odd ('a' and 2 more)" in note


@pytest.mark.parametrize(("cell", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_a_recurrent_layer_counts_both_matrices_in_both_directions(cell, gates):
    body = f'y, last = {cell}<hidden_size=6,direction="bidirectional">(x, w, r)'
    text = f"(float[10,3,4] x) => (float[?,?,?,?] y, float[?,?,?] last) {{ {body} }}"
    graph = checked(parse(text, w=(2, gates * 6, 4), r=(2, gates * 6, 6)))
    weights = 2 * gates * 6 * (4 + 6)
    assert (graph.learned_parameters, graph.macs) == (weights, 10 * 3 * weights)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(st.sampled_from("abcde"), min_size=1, unique=True), min_size=1, max_size=3), st.randoms())
def test_einsum_has_numpys_shape(terms, random):
    sizes = dict(zip("abcde", (2, 3, 4, 5, 6), strict=True))
    used = sorted({label for term in terms for label in term})
    equation = ",".join(map("".join, terms)) + "->" + "".join(random.sample(used, random.randint(0, len(used))))
    shapes = [[sizes[label] for label in term] for term in terms]
    inputs = ", ".join(f"float{shape} x{index}" for index, shape in enumerate(shapes))
    operands = ", ".join(f"x{index}" for index in range(len(terms)))
    graph = read(f'({inputs}) => (float y) {{ y = Einsum<equation="{equation}">({operands}) }}')
    assert graph.outputs[0].shape == np.einsum(equation, *map(np.ones, shapes)).shape


def test_einsum_counts_the_macs_of_attention_and_of_a_stored_projection():
    body = 's = Einsum<equation="...id,...jd->...ij">(x, x) y = Einsum<equation="bhij,jk">(s, w)'
    graph = read(f"(float[2,4,10,8] x) => (float[?,?,?,?] y) {{ {body} }}", w=(10, 3))
    assert (graph.macs, graph.learned_parameters) == (8 * 10 * 10 * 8 + 80 * 10 * 3, 30)


@pytest.mark.parametrize(
    "inverse", ["i = Reciprocal(r) n = Mul(x, i)", "i = Div(one, r) n = Mul(x, i)", "n = Div(x, r)"]
)
def test_a_spelled_out_rms_norm_is_one_operator(inverse):
    body = f"p = Pow(x, two) m = ReduceMean<axes=[-1]>(p) e = Add(m, one) r = Sqrt(e) {inverse} y = Mul(g, n)"
    graph = read(f"(float[1,5,96] x) => (float[1,5,96] y) {{ {body} }}", g=(96,), one=(), two=np.array(2, "float32"))
    assert (labels(graph), graph.learned_parameters) == (["RmsNorm"], 96)


@pytest.mark.parametrize(("scale", "found"), [(1, ["Relu"]), (1.01, ["Resize", "Relu"])])
def test_a_resize_that_changes_nothing_is_dropped(scale, found):
    text = '(float[1,4,8,8] x) => (y) { r = Resize<mode="linear">(x, "", s) y = Relu(r) }'
    assert labels(read(text, s=np.array([1, 1, scale, scale], "float32"))) == found
