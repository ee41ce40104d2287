"""What is slow, what changed, and which model to choose: totals, changes, tables and memory."""

import csv
import io
import shutil
from random import Random

import onnx
import pytest
from support import EXPORTS, conv_model, parse, save

import hwprof
from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder, conv2d
from hwprof.graph.modules import module_paths
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.weights import random_weights
from hwprof.predictors.gate import parse_memory

DECODER = """(float[batch,1,64] x, float[batch,past,64] cache) => (y) {
    keys = Concat<axis=1>(cache, x) y = MatMul(keys, w)
}"""


def resnet(widths=(16, 32, 64), hidden=None, without=None, seed=0):
    """Stages of three blocks, with random node names. Returns the model, and each convolution's name by its place."""
    builder = GraphBuilder()
    rng = Random(seed)
    names = {}

    def conv(place, x, *arguments, **options):
        names[place] = f"n{rng.getrandbits(40)}"
        return builder.add(conv2d(*arguments, **options), x, name=names[place])

    x = conv("stem", builder.input("x", (1, 3, 64, 64)), 8, 3)
    for stage, width in enumerate(widths):
        for block in range(3):
            if (stage, block) != without:
                stride = 1 if block else 2
                inner = conv((stage, block, "first"), x, (hidden or {}).get((stage, block), width), 3, stride=stride)
                inner = conv((stage, block, "second"), builder.add(ops.Activation("Relu"), inner), width, 3)
                shortcut = x if block else conv((stage, block, "shortcut"), x, width, 1, stride=2)
                x = builder.add(ops.Binary("Add"), inner, shortcut)
    graph = builder.build(x)
    return to_onnx(graph, random_weights(graph)), names


def changed_places(toy, **changes):
    new, names = resnet(**changes, seed=1)
    old, old_names = resnet()
    (result,) = hwprof.predict(new, toy, baseline=old)
    assert sum(change.delta_ms for change in result.changes) == pytest.approx(result.latency_ms - result.baseline_ms)
    places = {name: place for place, name in (*names.items(), *old_names.items())}
    return {places[node]: change.change for change in result.changes for node in change.nodes if node in places}


def test_a_widened_stage_changes_its_own_layers_and_those_that_read_it(toy):
    own = {(1, block, layer) for block in range(3) for layer in ("first", "second")} | {(1, 0, "shortcut")}
    expected = own | {(2, 0, "first"), (2, 0, "shortcut")}
    assert changed_places(toy, widths=(16, 48, 64)) == dict.fromkeys(expected, "changed")


@pytest.mark.parametrize("seed", range(8))
def test_changed_blocks_are_told_from_their_equal_neighbours(seed, toy):
    blocks = Random(seed).sample([(stage, block) for stage in range(3) for block in range(3)], 3)
    expected = {(*block, layer): "changed" for block in blocks for layer in ("first", "second")}
    assert changed_places(toy, hidden=dict.fromkeys(blocks, 24)) == expected


def test_a_block_that_is_left_out_is_removed_and_renaming_changes_nothing(toy):
    removed = changed_places(toy, without=(1, 2))
    assert (list(removed.values()), {stage for stage, _, _ in removed}) == (["removed"] * 2, {1})
    assert changed_places(toy) == {}


def test_branches_in_another_order_are_no_change(toy):
    branches = "a = Conv(x, w)", "b = MaxPool<kernel_shape=[1,1]>(x)"
    old, new = (
        parse(f"(float[1,8,9,9] x) => (y) {{ {' '.join(order)} y = Concat<axis=1>(a, b) }}", w=(8, 8, 1, 1))
        for order in (branches, branches[::-1])
    )
    assert not any(change.nodes for change in hwprof.predict(new, toy, baseline=old)[0].changes)


def test_on_another_device_every_kernel_has_changed(toy):
    (result,) = hwprof.predict(conv_model(), toy, baseline=conv_model(), baseline_device="ncs2-public")
    assert [change.nodes for change in result.changes] == [["conv", "relu"], []]
    assert result.baseline == "g on ncs2-public"


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("/layer1/layer1.0/conv1/Conv", "layer1.0.conv1"),
        ("/features/features.1/features.1.0/Conv", "features.1.0"),
        ("/encoder/layer.0/attention/self/MatMul", "encoder.layer.0.attention.self"),
        ("model/block1_conv1/BiasAdd", "model.block1_conv1"),
        ("/Add", None),
        ("Conv_3", None),
    ],
)
def test_a_module_is_read_from_a_node_s_name(name, module):
    model = conv_model()
    model.graph.node[0].name = name
    assert module_paths(model).get(name) == module


def transformer(blocks):
    nodes = []
    for block in range(blocks):
        for part, weight in (("attn/qkv", "w"), ("mlp/fc1", "up"), ("mlp/fc2", "down")):
            nodes.append(
                f'["/blocks/blocks.{block}/{part}/MatMul"] x{len(nodes) + 1} = MatMul(x{len(nodes)}, {weight})'
            )
    text = f"(float[1,197,96] x0) => (y) {{ {' '.join(nodes)} y = Softmax(x{len(nodes)}) }}"
    return parse(text, w=(96, 96), up=(96, 384), down=(384, 96))


def test_the_first_screen_accounts_for_all_of_a_transformer_s_time(toy, cli):
    (result,) = cli("predict", save(transformer(12)), "--device", toy, "--json").value
    for totals in (result["operators"], result["modules"]):
        assert sum(one["latency_ms"] for one in totals) + result["overhead_ms"] == pytest.approx(result["latency_ms"])
        assert sum(one["macs"] for one in totals) == result["macs"]
    names = {"blocks.*.attn.qkv", "blocks.*.mlp.fc1", "blocks.*.mlp.fc2", "(no module)"}
    assert {one["name"].removesuffix(".qkv") for one in result["modules"]} == {
        one.removesuffix(".qkv") for one in names
    }
    screen = cli("predict", "model.onnx", "--device", toy).stdout.splitlines()[:24]
    assert sum("(call, inputs, outputs)" in line for line in screen) == 2


def test_several_models_and_devices_give_one_sorted_table(toy, cli):
    models = [save(conv_model(channels=channels), f"c{channels}.onnx") for channels in (64, 8, 256)]
    devices = "--device", toy, "--device", shutil.copy(toy, "twin.json")
    limit_ms = 1.5 * hwprof.predict(models[0], toy)[0].latency_ms
    command = "predict", *models, *devices, "--max-latency", limit_ms
    reason, _, header, *rows, _, _ = (line.split() for line in cli(*command, status=3).stdout.splitlines())
    assert (reason[0], header[0], "twin.json" in header) == ("c256.onnx", str(toy), True)
    assert [(row[-1], row.count("PASS"), row.count("FAIL")) for row in rows] == [
        ("c8.onnx", 2, 0),
        ("c64.onnx", 2, 0),
        ("c256.onnx", 0, 2),
    ]
    entries = cli(*command, "--json", status=3).value
    assert [(one["model"], one["device"]) for one in entries] == [
        (m, d) for m in models for d in (str(toy), "twin.json")
    ]


def test_an_axis_is_swept_in_the_models_that_have_it(toy, cli):
    models = save(parse(DECODER, w=(64, 64)), "decoder.onnx"), save(conv_model())
    sizes = "--shape", "past=0,63,127", "--shape", "batch=1,2,4"
    entries = cli("predict", *models, *sizes, "--device", toy, "--json").value
    assert [one["macs"] // 64**2 for one in entries[:9]] == [b * (p + 1) for p in (0, 63, 127) for b in (1, 2, 4)]
    assert [one["axes"] for one in entries[8:]] == [{"past": 127, "batch": 4}, {}]
    assert entries[8]["item_ms"] == pytest.approx(entries[8]["latency_ms"] / 4)
    paired = cli("predict", models[0], *sizes, "--paired", "--baseline", models[0], "--device", toy, "--json").value
    assert [(one["shape"]["cache"], one["slowdown"]) for one in paired] == [
        ([1, 0, 64], 0),
        ([2, 63, 64], 0),
        ([4, 127, 64], 0),
    ]
    assert "'pats'" in cli("predict", *models, "--shape", "pats=1", "--device", toy, status=2).stderr
    many = ",".join(map(str, range(1, 99)))
    too_many = "--shape", f"past={many}", "--shape", f"batch={many}"
    assert "the limit is 200" in cli("predict", models[0], *too_many, "--device", toy, status=2).stderr


@pytest.mark.parametrize(
    ("inputs", "shapes", "batch"),
    [("8,3,9,9", {}, 8), ("N,4", {"N": 5}, 5), ("T,4", {"T": 5}, None), ("50,1,8", {}, None), ("9,bs,8", {"bs": 2}, 2)],
)
def test_only_a_batch_divides_the_time(inputs, shapes, batch, toy):
    assert hwprof.predict(parse(f"(float[{inputs}] x) => (y) {{ y = Relu(x) }}"), toy, shapes=shapes)[0].batch == batch


def test_names_stay_text_in_csv_and_markdown(toy, cli):
    model = conv_model(channels=64)
    model.graph.node[0].name = "a|`b` @someone <img>"
    command = (
        "predict",
        save(model, "=1+1|@all.onnx"),
        "<b>gone.onnx",
        "--device",
        toy,
        "--baseline",
        save(conv_model()),
    )
    good, bad = csv.DictReader(io.StringIO(cli(*command, "--format", "csv", status=2).stdout))
    assert (good["model"], good["error"], float(good["slowdown"]) > 0) == ("'=1+1|@all.onnx", "", True)
    assert (bad["latency_ms"], "No such file" in bad["error"]) == ("", True)
    comment = cli(*command, "--max-slowdown", "1%", "--format", "markdown", status=2).stdout
    assert comment.startswith("### hwprof: FAIL")
    prose = "".join(comment.replace("\\`", "").split("`")[::2])
    assert not any(text in prose for text in ("<b>", "<img>", "@someone", "@all"))
    for table in (part.splitlines() for part in comment.split("\n\n") if part.startswith("|")):
        assert len({line.count("|") for line in table}) == 1


def test_memory_is_the_weights_and_the_tensors_that_are_needed_at_once(toy):
    text = """(float[1,4,10,10] x) => (y) {
        skip = Conv(x, w) wide = Conv(skip, up) active = Relu(wide) same = Reshape(active, shape)
        narrow = Conv(same, down) y = Concat<axis=1>(skip, narrow)
    }"""
    shape = onnx.numpy_helper.to_array(onnx.helper.make_tensor("", onnx.TensorProto.INT64, [4], [1, 64, 10, 10]))
    model = parse(text, w=(8, 4, 1, 1), up=(64, 8, 1, 1), down=(2, 64, 1, 1), shape=shape)
    in_floats, in_halves = hwprof.predict(model, [toy, "ncs2-public"])
    weights = 32 + 512 + 128
    assert (in_floats.weight_bytes, in_floats.memory_bytes) == (4 * weights, 4 * (weights + 100 * (4 + 8 + 64 + 2)))
    assert in_halves.weight_bytes == 2 * weights


def test_the_memory_gate_allows_for_what_onnx_runtime_needs(toy, cli):
    model = save(parse("(float[1,512,56,56] x) => (y) { y = Conv(x, w) }", w=(1024, 512, 3, 3)))
    (measured,) = hwprof.measure(model, "ort", budget=0.01)
    predicted = hwprof.predict(model, toy)[0].memory_bytes
    assert predicted < measured.memory_bytes

    def verdict(limit, *options, status):
        command = "predict", model, "--device", toy, "--max-memory", f"{limit}B", *options, "--json"
        return cli(*command, status=status).value[0]["verdict"]

    assert verdict(predicted - 1, "--allow-unknown", status=3) == "fail"
    assert verdict(measured.memory_bytes - 1, status=3) == "unsure"
    assert verdict(predicted, "--allow-unknown", status=0) == verdict(6 * predicted, status=0) == "pass"


def test_a_size_of_memory_needs_its_unit():
    assert [parse_memory(text) for text in ("64MB", "1.5 gb", "2KiB")] == [64_000_000, 1_500_000_000, 2048]
    with pytest.raises(hwprof.InputError, match="like 64MB"):
        parse_memory("64")


def test_a_model_in_memory_is_predicted_measured_and_checked_like_its_file(toy):
    path = EXPORTS / "plain-torchscript-13.onnx"
    given = {"file": path, "proto": onnx.load(path), "bytes": path.read_bytes(), "noise": b"?" * 10**6, "number": 3}
    for results in (hwprof.predict(given, toy), hwprof.measure(given, "ort", budget=0.01)):
        table = results.to_pandas()
        assert table["model"].tolist() == list(given)
        assert (table["latency_ms"] > 0).tolist() == table["error"].isna().tolist() == [True] * 3 + [False] * 2
        assert len(repr(results)) + len(results._repr_html_()) + len(repr(results[0])) < 6000
    assert hwprof.load_predictor(toy).predict(given["proto"]).kernels == hwprof.predict(path, toy)[0].kernels
    assert hwprof.check(given["proto"], "ort").supported
    for function in (hwprof.generate_hls, hwprof.import_files):
        with pytest.raises(hwprof.InputError, match="not a ModelProto"):
            function(given["proto"], "out")


def test_a_size_that_only_one_side_takes_cannot_pass_a_gate(toy):
    fixed, free = conv_model("1,16,20,20"), conv_model("1,16,side,side")
    same, larger = hwprof.predict(fixed, toy, baseline=free, shapes={"side": [20, 99]}, max_slowdown=0.05)
    assert (same.passed, "do not compare" in str(larger)) == (True, True)
    overridden = hwprof.predict(free, toy, shapes={"side": [20, 99], "x": (1, 16, 20, 20)})[1]
    assert "Give only one" in str(overridden)


def test_tied_weights_count_once(toy):
    model = parse("(float[1,64] x) => (y) { a = MatMul(x, w) b = MatMul(a, w) y = MatMul(b, w) }", w=(64, 64))
    assert hwprof.predict(model, toy)[0].weight_bytes == 4 * 64 * 64
