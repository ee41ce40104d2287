"""The files on which `has_quantisers` and `Graph.runs_in_int8` agree, and those on which they differ."""

import onnx.parser
import pytest
from support import EXPORTS, parse

from hwprof.graph.loader import open_model
from hwprof.graph.onnx_io.quantisers import has_quantisers
from hwprof.graph.onnx_io.reader import from_onnx

STORED = "<float s = {1}, uint8 z = {0}, uint8[2,2] w = {1,1,1,1}, bool yes = {1}>"


def answers(model, shapes=None):
    return {"has_quantisers": has_quantisers(model), "runs_in_int8": from_onnx(model, shapes).graph.runs_in_int8}


def small_model(input_type, body):
    return parse(f"({input_type}[1,2] x) => (y) {STORED} {{ {body} }}")


@pytest.mark.parametrize(
    ("name", "shapes", "quantised"),
    [
        ("plain-torchscript-13", None, False),
        ("detector-float16", None, False),
        ("plain-int8-qdq", None, True),
        ("encoder-int8-dynamic", {"tokens": (1, 8), "mask": (1, 8)}, True),
    ],
)
def test_both_agree_on_float_files_and_on_static_and_dynamic_quantisation(name, shapes, quantised):
    model = open_model(EXPORTS / f"{name}.onnx")
    assert answers(model, shapes) == {"has_quantisers": quantised, "runs_in_int8": quantised}


@pytest.mark.parametrize(
    ("input_type", "body"),
    [
        pytest.param("float", "f = DequantizeLinear(w, s, z) y = MatMul(x, f)", id="weights only"),
        pytest.param("uint8", "f = DequantizeLinear(x, s, z) y = Relu(f)", id="8-bit input"),
        pytest.param("float", "y = custom.QuantizeLinear(x, s, z)", id="another domain"),
    ],
)
def test_a_file_may_have_quantisers_and_not_run_in_int8(input_type, body):
    assert answers(small_model(input_type, body)) == {"has_quantisers": True, "runs_in_int8": False}


@pytest.mark.parametrize("body", ["y = MatMulInteger(x, w)", "y = QLinearMatMul(x, s, z, w, s, z, s, z)"])
def test_both_hold_for_a_product_of_integers(body):
    assert answers(small_model("uint8", body)) == {"has_quantisers": True, "runs_in_int8": True}


def test_quantisers_inside_a_branch_count_only_for_the_graph():
    body = """y = If(yes) <
        then_branch = t () => (a) { a = QuantizeLinear(x, s, z) },
        else_branch = e () => (b) { b = Relu(x) }
    >"""
    assert answers(small_model("float", body)) == {"has_quantisers": False, "runs_in_int8": True}


def test_quantisers_inside_a_function_count_only_for_the_graph():
    model = small_model("float", "y = custom.Round8(x, s, z)")
    function = '<domain: "custom", opset_import: ["": 13]> Round8 (a, s, z) => (b) { b = QuantizeLinear(a, s, z) }'
    model.functions.append(onnx.parser.parse_function(function))
    assert answers(model) == {"has_quantisers": False, "runs_in_int8": True}
