from pathlib import Path
from random import Random

import onnx
import pytest
from support import LIGHT_MODELS, conv_model, labels, parse, random_feed, read, run_onnx

from hwprof.errors import InputError
from hwprof.graph.loader import open_model
from hwprof.graph.onnx_io.reader import from_onnx

IMAGE = "(float[1,4,11,14] x) => (y)"


def ints(name, *values):
    return f"{name} = Constant<value = int64[{len(values)}] {{{','.join(map(str, values))}}}>()"


def scalar(name, value):
    return f"{name} = Constant<value = float {{{value}}}>()"


@pytest.mark.parametrize(
    ("body", "opset", "weights"),
    [
        ('y = Conv<auto_pad="SAME_UPPER", strides=[2,3]>(x, w)', 13, {"w": (6, 4, 4, 3)}),
        ('y = Conv<auto_pad="SAME_LOWER", group=2>(x, w)', 13, {"w": (6, 2, 2, 2)}),
        ('y = Conv<auto_pad="VALID", dilations=[2,3]>(x, w)', 13, {"w": (6, 4, 3, 3)}),
        ("y = ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[1,0]>(x, w)", 13, {"w": (4, 3, 3, 3)}),
        ('y = ConvTranspose<strides=[2,2], auto_pad="SAME_UPPER", group=2>(x, w)', 13, {"w": (4, 3, 3, 3)}),
        ("y = ConvTranspose<strides=[2,2], output_shape=[22,28]>(x, w)", 13, {"w": (4, 3, 3, 3)}),
        ("y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)", 13, {}),
        ("y = AveragePool<kernel_shape=[2,2], strides=[3,3], pads=[1,1,1,1], ceil_mode=1>(x)", 22, {}),
        ("y = ReduceMean<axes=[-1,2], keepdims=0>(x)", 13, {}),
        (ints("a", 1) + " y = ReduceMax(x, a)", 18, {}),
        ("y = Slice<starts=[1,-5], ends=[1000,-1], axes=[1,3]>(x)", 9, {}),
        (ints("s", -1) + ints("e", -100) + ints("a", 2) + ints("t", -2) + " y = Slice(x, s, e, a, t)", 13, {}),
        ("a, y = Split<axis=3, split=[4,10]>(x)", 11, {}),
        ("a, b, y = Split<axis=2, num_outputs=3>(x)", 18, {}),
        ("y = Pad<pads=[0,0,1,2,0,0,3,4]>(x)", 9, {}),
        (ints("p", 1, 2) + ints("a", -1) + ' y = Pad(x, p, "", a)', 18, {}),
        ('s = Constant<value = float[4] {1,1,1.5,2}>() y = Resize(x, "", s)', 13, {}),
        ("y = Softmax<axis=1>(x)", 11, {}),
        ("f = Flatten(x) i = Identity(b) y = Gemm<transB=1>(f, w, i)", 13, {"w": (5, 616), "b": (5,)}),
        ("t = Transpose<perm=[0,1,3,2]>(x) y = MatMul(x, t)", 13, {}),
        ("y = ArgMax<axis=-3, keepdims=0>(x)", 13, {}),
        ("y = DepthToSpace<blocksize=2>(x)", 13, {}),
        (
            "s = Shape(x) z = Constant<value = int64 {1}>() c = Gather(s, z)"
            + ints("a", 0)
            + ints("m", -1)
            + " u = Unsqueeze(c, a) n = Concat<axis=0>(u, m) y = Reshape(x, n)",
            13,
            {},
        ),
    ],
)
def test_output_shape_equals_the_runtimes(body, opset, weights):
    model = parse(f"{IMAGE} {{ {body} }}", opset, **weights)
    graph = from_onnx(model).graph
    (expected,) = run_onnx(model, random_feed(graph))
    assert (graph.outputs[0].shape, graph.outputs[0].dtype) == (expected.shape, expected.dtype.name)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("s = Sigmoid(x) y = Mul(s, x)", ["Swish"]),
        ("s = Sigmoid(x) m = Mul(s, x) y = Add(m, s)", ["Sigmoid", "Mul", "Add"]),
        (
            scalar("h", 0.5)
            + scalar("o", 1)
            + scalar("r", 0.70710678)
            + " a = Mul(x, h) b = Mul(x, r) e = Erf(b) c = Add(o, e) y = Mul(a, c)",
            ["Gelu"],
        ),
        (scalar("k", 3) + " a = Mul(x, k) s = Sigmoid(a) y = Mul(x, s)", ["Mul", "Sigmoid", "Mul"]),
    ],
)
def test_activations_are_recognised_by_their_values(body, expected):
    assert labels(read(f"{IMAGE} {{ {body} }}")) == expected


@pytest.mark.parametrize("path", sorted(LIGHT_MODELS.glob("*.onnx")), ids=lambda path: path.stem)
def test_real_models_have_onnxs_own_inferred_shapes(path):
    model = onnx.shape_inference.infer_shapes(open_model(path), data_prop=True)
    shapes = {v.name: tuple(d.dim_value for d in v.type.tensor_type.shape.dim) for v in model.graph.value_info}
    expected = {node.name: shapes[node.output[0]] for node in model.graph.node if node.output[0] in shapes}
    compared = [
        (node.output.shape, expected[node.name]) for node in from_onnx(model).graph.nodes if node.name in expected
    ]
    assert len(compared) > 15
    assert all(ours == theirs for ours, theirs in compared)


def test_a_dynamic_batch_becomes_one_with_a_note():
    converted = from_onnx(conv_model("N,16,8,8"))
    assert converted.graph.outputs[0].shape == (1, 32, 8, 8)
    assert "batch" in converted.notes[0]


def test_other_dynamic_sizes_need_a_shape():
    with pytest.raises(InputError, match="--shape H=<size> --shape W=<size>"):
        from_onnx(conv_model("1,16,H,W"))
    assert from_onnx(conv_model("N,16,H,W"), {"x": (2, 16, 5, 7)}).graph.outputs[0].shape == (2, 32, 5, 7)


@pytest.mark.parametrize(
    ("body", "shapes", "message"),
    [
        ("a = Relu(y) y = Relu(a)", None, "cycle"),
        ("[finder] y = NonZero(x)", None, "'finder'.*depends on the data"),
        (ints("s", 1, 616) + " y = Reshape(x, s)", {"x": (1, 4, 8, 8)}, "dynamic axes"),
        (ints("s", 1, 4, 9, 9) + ' y = Resize(x, "", "", s)', {"x": (8, 4, 11, 14)}, "dynamic axes"),
        ("y = Relu(x)", {"z": (1,)}, "inputs are 'x'"),
        ("y = Relu(x)", {"x": (1, 2)}, "4 axes"),
        ("y = Relu(x)", {"x": (1, 4, 10**7, 10**7)}, "limit"),
    ],
)
def test_what_cannot_be_predicted_is_refused_with_the_cause(body, shapes, message):
    signature = "(float[N,4,H,W] x) => (y)" if shapes else IMAGE
    with pytest.raises(InputError, match=message):
        read(f"{signature} {{ {body} }}", shapes=shapes)


def test_damaged_files_give_a_graph_or_our_own_error():
    original = (LIGHT_MODELS / "light_squeezenet.onnx").read_bytes()
    rng = Random(0)
    path = Path("m.onnx")
    refused = 0
    for _ in range(400):
        damaged = bytearray(original)
        for _ in range(rng.randint(1, 3)):
            damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        path.write_bytes(damaged)
        try:
            assert from_onnx(open_model(path)).graph.macs >= 0
        except InputError:
            refused += 1
    assert 50 < refused < 400


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('y = Concat<axis=1>(x, "")', "input 1 is missing"),
        ("pads = Constant<value=float[4] {0, 1, 0, 1}>() y = Pad(x, pads)", "not whole numbers"),
    ],
)
def test_a_malformed_node_is_refused_with_its_cause(body, cause):
    with pytest.raises(InputError, match=cause):
        read(f"(float[1,4] x) => (y) {{ {body} }}")
