"""Branches, loops and sequences; sizes by an axis's name or from an input's value; and ends that depend on the data."""

import numpy as np
import onnx
import pytest
from support import labels, parse, read, run_onnx, save

import hwprof
from hwprof.errors import InputError
from hwprof.graph.onnx_io.reader import from_onnx

BY_RATE = """(float[64,256] x, int64 rate) => (float[64,?] y) {
    usual = Constant<value_int=16000>()
    wide = Equal(rate, usual)
    y = If(wide) <then_branch = a () => (float[64,?] p) { p = MatMul(x, large) },
                  else_branch = b () => (float[64,?] q) { q = MatMul(x, small) }>
}"""
DECODER = """(float[batch,4,new,32] x, float[batch,4,old,32] past, float[batch,"old + new"] mask) => (y) {
    keys = Concat<axis=2>(past, x)
    t = Transpose<perm=[0,1,3,2]>(keys)
    s = MatMul(x, t)
    y = Add(s, mask)
}"""
BODY = """c = Conv(x, w) f = Reshape(c, flat) b, l = Split<axis=1>(f, parts) boxes = Transpose<perm=[0,2,1]>(b)
    scores = Sigmoid(l)"""


def by_rate():
    return parse(BY_RATE, large=(256, 2048), small=(256, 16))


def detector(ending, outputs="int64[?,3] y", **weights):
    stored = {"w": (6, 3, 1, 1), "flat": np.array([1, 6, -1]), "parts": np.array([4, 2]), "most": np.array([20])}
    return parse(f"(float[1,3,40,40] x) => ({outputs}) {{ {BODY} {ending} }}", **stored, **weights)


@pytest.mark.parametrize(("rate", "features"), [(16000, 2048), (8000, 16)])
def test_a_value_chooses_the_branch(rate, features, cli, toy):
    (entry,) = cli("predict", save(by_rate()), "--device", toy, "--value", f"rate={rate}", "--json").value
    assert entry["macs"] == 64 * 256 * features


def test_a_missing_value_is_asked_for_by_predict_and_by_measure(cli, toy):
    for command, device in (("predict", toy), ("measure", "ort")):
        assert "--value rate=" in cli(command, save(by_rate()), "--device", device, status=2).output


def test_measure_feeds_the_value():
    """Only the right index is inside the table, so the runtime refuses any other."""
    model = parse(
        "(int64[1] i) => (float[1] y) { j = Sub(i, offset) y = Gather(t, j) }", t=(3,), offset=np.array([700])
    )
    (wrong,) = hwprof.measure(save(model), "ort", budget=0.1)
    (right,) = hwprof.measure(save(model), "ort", values={"i": 701}, budget=0.1)
    assert isinstance(wrong, InputError)
    assert right.latency_ms > 0


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("rate=1.5", "is of type int64"),
        ("rate=fast", "not a number"),
        ("rate=1,2", "one, or all 1"),
        ("pace=1", "names 'pace'"),
        ("x=0", "holds data"),
        ("rate=" + "9" * 30, "is of type int64"),
    ],
)
def test_a_bad_value_is_explained(value, message, cli, toy):
    assert message in " ".join(
        cli("predict", save(by_rate()), "--device", toy, "--value", value, status=2).output.split()
    )


def test_a_value_for_tokens_leaves_the_layers_that_read_them():
    model = parse("(int64[1,9] i) => (float[1,9,8] y) { e = Gather(t, i) y = MatMul(e, w) }", t=(50, 16), w=(16, 8))
    assert from_onnx(model, values={"i": 3}).graph.macs == 9 * 16 * 8


def test_a_mask_gets_its_size_from_the_lengths():
    body = "n = ReduceMax<keepdims=0>(lengths) r = Range(zero, n, one) m = Cast<to=1>(r) a = MatMul(x, w) y = Mul(a, m)"
    constants = {"zero": np.array(0), "one": np.array(1), "w": (8, 100)}
    model = parse(f"(float[2,8] x, int64[2] lengths) => (float[?,?] y) {{ {body} }}", **constants)
    assert from_onnx(model, values={"lengths": (70, 100)}).graph.outputs[0].shape == (2, 100)
    with pytest.raises(InputError, match="--value lengths="):
        from_onnx(model)


def test_a_size_may_follow_from_a_long_range():
    body = "s = Shape(x) n = Gather(s, zero) r = Range(zero, n, one) e = Gather(r, back)"
    body += " c = Slice(t, start, e) y = Mul(c, g)"
    constants = {"zero": np.array(0), "one": np.array(1), "back": np.array([-1]), "start": np.array([0]), "t": (900, 4)}
    graph = read(f"(float[n,4] x, float[4] g) => (float[?,?] y) {{ {body} }}", shapes={"n": 700}, **constants)
    assert graph.outputs[0].shape == (699, 4)


@pytest.mark.parametrize(("old", "new"), [(0, 16), (100, 1)])
def test_a_decoder_takes_its_sizes_by_the_names_of_its_axes(old, new, cli, toy):
    sizes = ("--shape", f"old={old}", "--shape", f"new={new}")
    (entry,) = cli("predict", save(parse(DECODER)), "--device", toy, *sizes, "--json").value
    assert entry["shape"] == {"x": [1, 4, new, 32], "past": [1, 4, old, 32], "mask": [1, old + new]}
    assert entry["macs"] == 4 * new * (old + new) * 32
    assert sum("batch" in warning for warning in entry["warnings"] if "taken as 1" in warning) == 1


def test_one_error_lists_every_missing_size():
    with pytest.raises(InputError, match=r"--shape new=<size> --shape old=<size>$"):
        read(DECODER)
    with pytest.raises(InputError, match=r"--shape x=1x<size> --shape y=2x<size>$"):
        read("(float[1,?] x, float[2,?] y) => (float[?,?] z) { z = Add(x, y) }")


def test_a_loop_of_a_fixed_count_is_unrolled_with_its_weights_counted_once():
    body = """b (int64 turn, bool go, float[1,16] h) => (bool again, float[1,16] next, float[1,16] kept) {
        p = MatMul(h, w) next = Tanh(p) again = Identity(go) kept = Identity(p) }"""
    text = f"(float[1,16] x) => (float[1,16] y, float[?,1,16] all) {{ y, all = Loop<body = {body}>(turns, yes, x) }}"
    model = parse(text, w=(16, 16), turns=np.array(50), yes=np.array(True))
    graph = from_onnx(model).graph
    assert (graph.macs, graph.learned_parameters) == (50 * 256, 256)
    assert [t.shape for t in graph.outputs] == [r.shape for r in run_onnx(model, {"x": np.ones((1, 16), "float32")})]


def test_a_loop_without_end_is_refused(monkeypatch):
    monkeypatch.setattr("hwprof.graph.onnx_io.walk.MOST_NODES", 500)
    body = "b (int64 turn, bool go, float[1] h) => (bool go, float[1] next) { next = Tanh(h) }"
    with pytest.raises(InputError, match="which is the limit"):
        read(f'(float[1] x) => (float[1] y) {{ y = Loop<body = {body}>("", yes, x) }}', yes=np.array(True))


def test_a_sequence_of_fixed_parts_is_its_slices():
    body = "s = SplitToSequence<axis=1>(x, three) a = SequenceAt(s, last) y = Relu(a)"
    graph = read(f"(float[1,8] x) => (float[?,?] y) {{ {body} }}", three=np.array(3), last=np.array(-1))
    assert (labels(graph.without_dead_nodes()), graph.outputs[0].shape) == (["Slice", "Relu"], (1, 2))


def test_unsorted_nodes_are_read_and_a_cycle_is_not():
    body = "a = Conv(half, w) half = Cast<to=10>(x) y = Cast<to=1>(a)"
    graph = read(f"(float[1,8,32,32] x) => (float[?,?,?,?] y) {{ {body} }}", w=np.ones((8, 8, 1, 1), "float16"))
    assert (labels(graph), graph.macs) == (["Conv"], 65536)
    with pytest.raises(InputError, match="has a cycle"):
        read("(float[1] x) => (float[1] y) { a = Add(x, y) y = Relu(a) }")


def test_float16_constants_fold_beside_float32_ones():
    body = "c = Cast<to=10>(k) m = Mul(c, h) r = Cast<to=7>(m) y = Reshape(x, r)"
    constants = {"k": np.array([1, 2], "float32"), "h": np.array([2, 2], "float16")}
    assert read(f"(float[8] x) => (float[?,?] y) {{ {body} }}", **constants).outputs[0].shape == (2, 4)


def test_computed_weights_are_no_parameters():
    graph = read("(float[1,8,9,9] x, float[8,1,3,3] k) => (float[?,?,?,?] y) { y = Conv<group=8>(x, k) }")
    assert (graph.learned_parameters, graph.macs) == (0, 8 * 49 * 9)


def test_a_detector_gets_its_bodys_time_and_a_gate_allows_for_its_tail(cli, toy):
    predictor = hwprof.load_predictor(toy)
    whole = predictor.predict(save(detector("y = NonMaxSuppression(boxes, scores, most)")))
    body = predictor.predict(save(detector("", "float[?,?,?] boxes, float[?,?,?] scores"), "body.onnx"))
    assert (whole.latency_ms, whole.macs) == (pytest.approx(body.latency_ms), 1600 * 18)
    assert any("from NonMaxSuppression on" in warning for warning in whole.warnings)
    (tail,) = (doubt for doubt in whole.doubts if doubt.op == "NonMaxSuppression")
    tight = whole.latency_ms + tail.latency_ms
    cli("predict", "model.onnx", "--device", toy, "--max-latency", tight, status=3)
    cli("predict", "model.onnx", "--device", toy, "--max-latency", tight, "--allow-unknown")
    cli("predict", "model.onnx", "--device", toy, "--max-latency", 1000)


def test_the_bound_grows_with_the_boxes_that_may_be_kept():
    def comparisons(most):
        model = detector("y = NonMaxSuppression(boxes, scores, limit)", limit=np.array([most]))
        return from_onnx(model, allow_tail=True).tail.comparisons

    assert comparisons(20) < comparisons(300) < comparisons(2**63 - 1) == comparisons(1600)
    assert comparisons(1600) > 2 * 1600 * 1599 // 2


def test_layers_after_a_selection_are_refused_since_they_would_be_left_out():
    ending = "k = NonMaxSuppression(boxes, scores, most) r = Cast<to=1>(k) y = MatMul(r, head)"
    with pytest.raises(InputError, match=r"NonMaxSuppression.*no one latency"):
        from_onnx(detector(ending, "float[?,?] y", head=(3, 70)), allow_tail=True)


def test_hls_refuses_layers_whose_weights_it_would_take_from_the_wrong_place():
    fused = 'y = com.microsoft.FusedConv<activation="Relu">(x, w)'
    summed = 'y = Einsum<equation="bi,oi->bo">(v, m)'
    biased = 'e = Einsum<equation="bi,oi->bo">(v, m) y = Add(b, e)'
    for inputs, body in (("float[1,4,8,8] x", fused), ("float[1,4] v", summed), ("float[1,4] v", biased)):
        model = parse(f"({inputs}) => (float y) {{ {body} }}", w=(4, 4, 1, 1), m=(4, 4), b=(4,))
        assert not hwprof.generate_hls(save(model), "project").supported
    onnx.save(parse("(float[1,4,8,8] x, float g) => (float[1,4,8,8] y) { y = Mul(x, g) }"), "gain.onnx")
    assert hwprof.generate_hls("gain.onnx", "project", values={"g": 2}).supported


def test_a_count_of_selected_boxes_leads_into_the_tail():
    count = "g = Greater(scores, half) n = NonZero(g) s = Shape(n) k = Gather(s, one)"
    constants = {"half": (), "one": np.array([1]), "zero": np.array([0]), "head": (4, 70)}
    scaled = detector(f"{count} r = Cast<to=1>(k) y = Div(boxes, r)", "float[?,?,?] y", **constants)
    assert from_onnx(scaled, allow_tail=True).tail.operators == ("NonZero",)
    cut = detector(f"{count} e = Slice(boxes, zero, k, one) y = MatMul(e, head)", "float[?,?,?] y", **constants)
    with pytest.raises(InputError, match="no one latency"):
        from_onnx(cut, allow_tail=True)


def test_equal_tails_cancel_in_a_slowdown(cli, toy):
    ending = "y = NonMaxSuppression(boxes, scores, limit)"
    old, new = (save(detector(ending, limit=np.array([most])), f"{most}.onnx") for most in (1500, 1600))
    cli("predict", new, "--baseline", new, "--max-slowdown", "5%", "--device", toy)
    cli("predict", new, "--baseline", old, "--max-slowdown", "5%", "--device", toy, status=3)


def test_the_branch_that_gives_a_first_state_counts_though_only_the_last_state_is_used():
    body = 'first = MatMul(x, e) "", y = LSTM<hidden_size=6>(t, w, r, "", "", first)'
    graph = read(f"(float[1,1,100] x, float[9,1,4] t) => (y) {{ {body} }}", e=(100, 6), w=(1, 24, 4), r=(1, 24, 6))
    assert graph.without_dead_nodes().macs == 600 + 9 * 24 * 10


def test_every_turn_of_a_loop_counts_though_it_reads_only_stored_values():
    body = """b (int64 turn, bool go, float[1,16] y) => (bool go, float[1,16] next) {
        row = Gather(table, turn) p = MatMul(row, w) q = MatMul(y, w) next = Add(p, q) }"""
    text = f'(float[1,16] x) => (z) {{ y = Loop<body = {body}>(turns, "", first) z = Add(x, y) }}'
    graph = read(text, w=(16, 16), table=(5, 16), first=(1, 16), turns=np.array(5))
    assert graph.macs == 5 * 2 * 256


def test_a_bodys_input_does_not_replace_an_outer_tensor_of_its_name():
    body = "b (float[4] x) => (float[4] r) { r = Relu(x) }"
    graph = read(f"(float[3,4] x) => (y, z) {{ y = Scan<num_scan_inputs=1, body = {body}>(x) z = Neg(x) }}")
    assert [tensor.shape for tensor in graph.outputs] == [(3, 4), (3, 4)]


def test_a_branch_without_its_graph_is_bad_input():
    with pytest.raises(InputError, match="malformed"):
        read("(float[1] x) => (y) { y = If(yes) }", yes=np.array(True))


def test_numpy_values_are_taken(toy):
    prediction = hwprof.load_predictor(toy).predict(save(by_rate()), values={"rate": np.array(8000)})
    assert prediction.macs == 64 * 256 * 16


def test_hls_takes_a_dense_layer_with_int8_weights():
    weights = {"q": np.ones((16, 8), "int8"), "s": ()}
    model = parse("(float[1,16] x) => (float[1,8] y) { w = DequantizeLinear(q, s) y = MatMul(x, w) }", **weights)
    assert hwprof.generate_hls(save(model), "project").supported
