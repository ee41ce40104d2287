"""What is found in a model, and that cutting it changes nothing else."""

import numpy as np
import onnx
import pytest
from small_networks import NETWORKS, exported, inputs_for
from support import parse, run_onnx

from hwprof.graph.onnx_io.reader import from_onnx
from hwprof.nas.tasks.shrink.original import Original
from hwprof.nas.tasks.shrink.planning.plan import Form, Plan


def original_of(name, **options):
    return Original(exported(name, **options), inputs_for(name, 1), {})


def widths(original):
    return [len(group.units) for group in original.channels.groups]


@pytest.mark.parametrize(
    ("name", "groups", "blocks"),
    [
        ("resnet", [32, 40, 40, 48], 2),
        ("inverted", [24, 72, 12], 1),
        ("grouped", [8], 0),
        ("detector", [24, 24, 24, 40, 16, 32], 0),
        ("shuffled", [24, 20], 0),
        ("encoder", [96], 2),
    ],
)
def test_channels_that_go_together_are_one_group(name, groups, blocks):
    original = original_of(name)
    assert (sorted(widths(original)), len(original.blocks)) == (sorted(groups), blocks)


@pytest.mark.parametrize("name", NETWORKS)
def test_with_nothing_cut_the_outputs_are_the_originals(name):
    original = original_of(name)
    rewritten = original.cut(original.model, original.uncut, original.kept_units(original.uncut)).to_onnx()
    feed = inputs_for(name, 3)
    np.testing.assert_array_equal(run_onnx(rewritten, feed)[0], run_onnx(exported(name), feed)[0])


@pytest.mark.parametrize(("opset", "batch"), [(11, 1), (17, None), (18, 1)])
@pytest.mark.parametrize("name", NETWORKS)
def test_cutting_channels_equals_ignoring_them(name, opset, batch):
    original = original_of(name, opset=opset, batch=batch)
    rng = np.random.default_rng(opset)
    groups = original.channels.groups
    plan = original.uncut._replace(widths=tuple(int(rng.choice(group.widths[1:])) for group in groups))
    is_kept = original.kept_units(plan, [rng.permutation(group.units) for group in groups])
    ignoring = {
        layer.weight: layer.as_stored(layer.matrix(original.model) * is_kept[units][:, None])
        for layer in original.layers
        if (units := original.channels.units_of(layer.source)) is not None
    }
    cut = original.cut(original.model, plan, is_kept).to_onnx()
    onnx.checker.check_model(cut, full_check=True)
    feed = inputs_for(name, batch or 3)
    expected = run_onnx(original.model.with_constants(ignoring).to_onnx(), feed)[0]
    np.testing.assert_allclose(run_onnx(cut, feed)[0], expected, atol=1e-5 * np.abs(expected).max())
    graph = from_onnx(cut, original.input_shapes(Form())).graph
    assert original.graph(plan).macs == graph.macs < original.graph(original.uncut).macs


def test_leaving_out_a_block_equals_a_branch_of_zeros_and_leaves_no_second_relu():
    original = original_of("resnet")
    plan = original.uncut._replace(dropped=(1,))
    last = [layer for layer in original.layers if layer.name in original.blocks[1].nodes][-1]
    silent = original.model.with_constants(
        {name: 0 * original.model.constants[name] for name in (last.weight, last.bias)}
    )
    cut = original.cut(original.model, plan, original.kept_units(plan)).to_onnx()
    feed = inputs_for("resnet", 2)
    np.testing.assert_array_equal(run_onnx(cut, feed)[0], run_onnx(silent.to_onnx(), feed)[0])
    assert [node.op_type for node in cut.graph.node].count("Relu") == 4


def test_a_batch_norm_is_folded_and_a_shared_weight_is_cut_for_each_reader():
    rng = np.random.default_rng(0)
    text = """(float[1,32,4,4] x) => (float[1,32,4,4] y) {
        a = Conv(x, w)  b = BatchNormalization(a, s, s, s, s)  c = Relu(b)
        d = Conv(c, w)  e = Relu(d)  y = Conv(e, w) }"""
    model = parse(text, w=rng.standard_normal((32, 32, 1, 1), np.float32), s=rng.random(32, np.float32) + 1)
    feed = {"x": rng.standard_normal((1, 32, 4, 4), np.float32)}
    original = Original(model, feed, {})
    whole = original.model.to_onnx()
    np.testing.assert_allclose(run_onnx(whole, feed)[0], run_onnx(model, feed)[0], rtol=1e-4, atol=1e-3)
    assert len(whole.graph.initializer) == 3
    plan = original.uncut._replace(widths=(16, 8))
    cut = original.cut(original.model, plan, original.kept_units(plan)).to_onnx()
    assert [tuple(tensor.dims[:2]) for tensor in cut.graph.initializer] == [(16, 32), (16,), (8, 16), (32, 8)]


@pytest.mark.parametrize(
    "between",
    ["b = LRN<size=3>(a)", "b = Softmax<axis=1>(a)", "b = Add(a, x)", "m = ReduceMean<axes=[1]>(a) b = Sub(a, m)"],
)
def test_channels_that_reach_what_mixes_them_stay(between):
    model = parse(f"(float[1,32,4,4] x) => (y) {{ a = Conv(x, w) {between} y = Conv(b, w) }}", w=(32, 32, 1, 1))
    assert widths(Original(model, {"x": np.ones((1, 32, 4, 4), np.float32)}, {})) == []


def test_only_a_model_whose_outputs_keep_their_shapes_gets_a_smaller_input():
    frames = {
        name: original_of(name).smaller_frames(inputs_for(name, 1)) for name in ("resnet", "detector", "shuffled")
    }
    assert frames == {"resnet": [(28, 28), (24, 24), (20, 20)], "detector": [], "shuffled": []}


def test_a_detectors_boxes_and_scores_are_compared_apart_and_before_any_selection():
    original = original_of("detector")
    assert [original.traced.shapes[name][1] for name in original.compared] == [4, 3]
    model = parse("(float[1,8] x) => (i) { a = MatMul(x, w) p = Softmax(a) i = ArgMax<axis=1>(p) }", w=(8, 4))
    assert Original(model, {"x": np.ones((1, 8), np.float32)}, {}).compared == ["a"]


@pytest.mark.parametrize("plan", [Plan(Form(), (), ()), Plan(Form((96, 80), True), (0, 3), (8, 64))])
def test_a_plan_is_read_back_from_its_text(plan):
    assert Plan.parse(str(plan)) == plan


def test_a_group_whose_width_another_node_relies_on_stays_and_the_others_do_not():
    text = """(float[1,32] x) => (y, z) {
        a = MatMul(x, w)  b = MatMul(a, w)  y = MatMul(b, w)  s = Shape(a)  z = Reshape(x, s) }"""
    original = Original(parse(text, w=(32, 32)), {"x": np.ones((1, 32), np.float32)}, {})
    assert [group.makers[0].result for group in original.channels.groups] == ["b"]


@pytest.mark.parametrize(("indices", "groups"), [(np.arange(32), [32]), (np.arange(32)[::-1], [])])
def test_a_gather_that_only_reshapes_does_not_hold_the_channels(indices, groups):
    text = "(float[1,32] x) => (y) { a = MatMul(x, w) b = Reshape(a, flat) c = Gather(b, i) y = MatMul(c, w) }"
    model = parse(text, w=(32, 32), flat=np.array([-1]), i=indices[None].copy())
    assert widths(Original(model, {"x": np.ones((1, 32), np.float32)}, {})) == groups


def test_weights_that_a_node_transposes_can_be_cut():
    text = "(float[1,32] x) => (y) { t = Transpose(w) a = MatMul(x, t) y = MatMul(a, t) }"
    assert widths(Original(parse(text, w=(32, 32)), {"x": np.ones((1, 32), np.float32)}, {})) == [32]
