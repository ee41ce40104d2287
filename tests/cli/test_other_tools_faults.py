"""Faults that nn-Meter and similar tools are known for, in reading or predicting a model."""

import onnx
import pytest
from support import conv_model, parse, save

import hwprof


@pytest.fixture
def predict(toy):
    return lambda model, **shapes: hwprof.load_predictor(toy).predict(save(model), shapes)


def convolution(batch=1, height=64, width=64, groups=1, stride=1, dilation=1):
    attributes = f"group={groups}, strides=[{stride},{stride}], dilations=[{dilation},{dilation}]"
    text = f"(float[{batch},64,{height},{width}] x) => (y) {{ y = Conv<{attributes}>(x, w) }}"
    return parse(text, w=(64, 64 // groups, 3, 3))


@pytest.mark.parametrize(
    ("change", "factor"),
    [
        ({"batch": 4}, 4),
        ({"width": 126}, 2),
        ({"height": 33}, 0.5),
        ({"groups": 4}, 0.275),
        ({"stride": 2}, 0.25),
        ({"dilation": 6}, (52 / 62) ** 2),
    ],
)
def test_each_setting_moves_the_price_as_it_moves_the_devices_time(change, factor, predict):
    base, changed = (predict(model).kernels[0].latency_ms for model in (convolution(), convolution(**change)))
    assert changed / base == pytest.approx(factor, rel=0.1)


def test_dynamic_sizes_never_become_zero(predict):
    assert predict(conv_model("N,16,56,56")).latency_ms == predict(conv_model()).latency_ms
    with pytest.raises(hwprof.InputError, match="dynamic"):
        predict(conv_model("1,16,56,W"))


@pytest.mark.parametrize(
    "node", ["Sigmoid(x)", "Mul(x, x)", "Softmax(x)", "LayerNormalization(x, v)", "ConvTranspose(x, w)"]
)
def test_no_operator_is_free_even_as_a_graphs_only_node(node, predict):
    small, large = (
        predict(parse(f"(float[1,16,{rows},64] x) => (y) {{ y = {node} }}", 17, v=(64,), w=(16, 16, 2, 2)))
        for rows in (64, 512)
    )
    assert large.kernels[0].latency_ms > 3 * small.kernels[0].latency_ms > 0


def test_a_matmul_costs_all_of_its_rows(predict):
    few, many = (
        predict(parse(f"(float[1,{rows},512] x) => (y) {{ y = MatMul(x, w) }}", w=(512, 512))) for rows in (16, 256)
    )
    assert many.kernels[0].latency_ms / few.kernels[0].latency_ms == pytest.approx(16, rel=0.2)


def test_unnamed_nodes_a_scalar_constant_and_an_identity_on_a_bias(predict):
    text = """(float[1,8,32,32] x) => (y) {
        i = Identity(b) c = Conv(x, w, i) k = Constant<value = float {2}>() y = Mul(c, k)
    }"""
    assert [(k.op, k.nodes) for k in predict(parse(text, w=(8, 8, 3, 3), b=(8,))).kernels] == [("Conv+Mul", ["c", "y"])]


def test_a_time_says_which_batch_and_profile_it_is_for(predict):
    prediction = predict(conv_model("N,16,56,56"), x=(8, 16, 56, 56))
    assert (prediction.shape, prediction.device, prediction.source) == ({"x": (8, 16, 56, 56)}, "toy", "estimate")


def test_weights_over_2_gb_are_priced_without_being_loaded(predict):
    model = parse("(float[1,40000] x) => (y) { y = MatMul(x, w) }")
    weights = model.graph.initializer.add(name="w", dims=(40000, 40000), data_type=onnx.TensorProto.FLOAT)
    weights.data_location = onnx.TensorProto.EXTERNAL
    weights.external_data.add(key="location", value="not-downloaded.bin")
    assert predict(model).latency_ms == pytest.approx(2e-8 * 40000**2, rel=0.3)
