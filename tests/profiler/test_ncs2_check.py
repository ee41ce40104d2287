"""Intel's real Myriad compiler, without a stick."""

import sys
from dataclasses import replace
from pathlib import Path
from random import Random

import onnx
import pytest
from support import EXPORTS, conv_model, parse, read, save

import hwprof
from hwprof.graph import ops
from hwprof.graph.builder import GraphBuilder, conv2d
from hwprof.graph.counter_map import CounterMap
from hwprof.graph.fusion import learn_fusion
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.weights import random_weights
from hwprof.predictors.file import read_predictor, write_predictor
from hwprof.profiler.devices.base import DeviceOptions
from hwprof.profiler.devices.ncs2 import memory
from hwprof.profiler.devices.registry import open_kind
from hwprof.zoo.stereo.genotype import Genotype
from hwprof.zoo.stereo.network import deployed_graph
from hwprof.zoo.stereo.paper_space import PaperSpace
from hwprof.zoo.stereo.real_time_space import RealTimeSpace

pytestmark = [pytest.mark.network, pytest.mark.usefixtures("ncs2_env")]


def checked(cli, model, *options, status=0):
    return cli("check", save(model), "--device", "ncs2", *options, "--json", status=status).value


def with_weights(graph):
    return to_onnx(graph, random_weights(graph))


def test_setup_reuses_the_environment_and_names_the_licence_and_the_rules(cli):
    text = cli("devices", "--setup", "ncs2").stdout
    assert text.startswith("Using")
    assert all(part in text for part in ("2021.4.2", "Intel OpenVINO Distribution License", '"2485"', '"f63b"'))


def test_a_users_installation_is_tried_and_remembered(ncs2_env, cli):
    Path("own/bin").mkdir(parents=True)
    script = f'touch "{Path.cwd()}/sourced"; export PATH="{ncs2_env}/bin:$PATH" LD_LIBRARY_PATH="{ncs2_env}/lib"'
    Path("own/bin/setupvars.sh").write_text(script)
    cli("devices", "--setup", "ncs2", "--env", "own")
    Path("sourced").unlink()
    assert checked(cli, conv_model())["supported"]
    assert Path("sourced").exists()


def test_a_mobilenet_compiles_and_its_blob_is_saved(cli):
    builder = GraphBuilder()
    relu6 = ops.Activation("Clip", (0.0, 6.0))
    x = builder.add(conv2d(24, 3, 2), builder.input("image", (1, 3, 96, 96)))
    for _ in range(3):
        y = x
        for conv in (conv2d(144, 1), conv2d(144, 3, groups=144)):
            y = builder.add(relu6, builder.add(ops.BatchNorm(), builder.add(conv, y)))
        x = builder.add(ops.Binary("Add"), x, builder.add(conv2d(24, 1), y))
    pooled = builder.add(ops.Reshape((1, 24)), builder.add(ops.Reduce("Mean", (2, 3)), x))
    result = checked(cli, with_weights(builder.build(builder.add(ops.Dense(10), pooled))), "--blob", "net.blob")
    assert (result["supported"], result["problems"], result["warnings"]) == (True, [], [])
    assert 1e-6 < result["relative_error"] < 1e-2
    assert Path("net.blob").read_bytes().startswith(b"\x7felf")
    assert Path("net.blob").stat().st_size < result["memory_bytes"] < 10e6


def test_every_unsupported_layer_is_named_with_a_rewrite(cli):
    text = """(float[1,8,8,8] x) => (float[1,8,8,8] y) {
        [wave] a = Sin(x) [gate] b = HardSigmoid(a) [swish] c = HardSwish(b) [fine] d = Relu(c) y = Sin(d)
    }"""
    result = checked(cli, parse(text, 14), "--blob", "net.blob", status=3)
    problems = {problem.split("'")[1]: problem for problem in result["problems"]}
    assert problems.keys() == {"wave", "gate", "swish", "y"}
    assert "relu6(x + 3)" in problems["swish"]
    assert "opset 13" in result["warnings"][0]
    assert not Path("net.blob").exists()


def test_the_suggested_rewrites_compile(cli):
    text = """(float[1,8,8,8] x) => (y) <float zero = {0}, float one = {1}, float three = {3}, float six = {6}> {
        shifted = Add(x, three) ramp = Clip(shifted, zero, six) product = Mul(x, ramp) swish = Div(product, six)
        scaled = Mul(swish, six) moved = Add(scaled, three) gate = Clip(moved, zero, one)
        soft = Softplus(gate) bent = Tanh(soft) y = Mul(gate, bent)
    }"""
    assert checked(cli, parse(text))["supported"]


def test_a_newer_opset_fails_only_where_it_is_misread(cli):
    text = "(float[1,8,8,8] x) => (y) <int64[2] axes = {2, 3}> { r = Relu(x) y = ReduceMean(r, axes) }"
    assert "misreads its opset 18" in checked(cli, parse(text, 18), status=3)["problems"][0]
    assert "opset 13" in checked(cli, parse("(float[1,8,8,8] x) => (y) { y = Relu(x) }", 18))["warnings"][0]


def test_a_graph_that_does_not_fit_is_refused_with_its_size(cli):
    text = "(float[1,8,H,W] x) => (y) { a = Sigmoid(x) b = Tanh(a) c = Add(a, b) y = GlobalAveragePool(c) }"
    result = checked(cli, parse(text), "--shape", "x=1x8x3000x3000", status=3)
    assert result["memory_bytes"] > 4 * 8 * 3000**2 * 2
    assert f"needs {result['memory_bytes'] / 1e6:.0f} MB" in result["problems"][0]


def test_int8_is_refused(cli):
    assert "int8" in checked(cli, onnx.load(EXPORTS / "plain-int8-qdq.onnx"), status=3)["problems"][0]


def test_fp16_is_seen_to_lose_small_differences_and_to_overflow(cli):
    text = "(float[1,64] x) => (y) <float big = {%s}> { a = Add(x, big) y = Sub(a, big) }"
    # Near 3,000 FP16 has steps of 2, and so a rounding error of 2 / √12.
    assert checked(cli, parse(text % 3000))["relative_error"] == pytest.approx(0.58, abs=0.15)
    assert "overflows" in checked(cli, parse(text % 70000))["warnings"][0]
    last = "(float[1,64] x) => (y) <float big = {60000}> { y = Mul(x, big) }"
    assert "overflows" in checked(cli, parse(last))["warnings"][0]


def test_several_unknown_operators_are_all_named(cli):
    options = "--device", "ncs2", "--shape", "tokens=1x16", "--json"
    problems = " ".join(cli("check", EXPORTS / "encoder-dynamo.onnx", *options, status=3).value["problems"])
    assert all(f"({op_type}) is not supported" in problems for op_type in ("Gelu", "LayerNormalization"))


def test_wrong_options_are_bad_input(cli):
    model = conv_model("1,C,H,W")
    assert "Check --shape" in checked(cli, model, "--shape", "x=1x4x8x8", status=2)["error"]
    assert "place of a model" in checked(cli, conv_model(), "--blob", "other.ONNX", status=2)["error"]
    assert "No Python was found" in checked(cli, conv_model(), "--env", ".", status=2)["error"]
    assert "too new" in checked(cli, conv_model(), "--env", sys.executable, status=1)["error"]


def test_a_dry_run_of_which_nothing_compiles_answers_no(cli):
    model = save(parse("(float[1,8,8,8] x) => (float[1,8,8,8] y) { y = Sin(x) }"))
    assert '"Sin"' in cli("collect", "--device", "ncs2", "--dry-run", "--like", model, "--budget", 1, status=3).stdout


def test_a_damaged_model_is_bad_input_and_gets_no_verdict(cli):
    assert "nothing makes" in checked(cli, parse("(float[1,8] x) => (y) { y = Relu(z) }"), status=2)["error"]
    onnx.save(conv_model(), "cut.onnx", save_as_external_data=True, location="weights")
    Path("weights").write_bytes(b"1234")
    assert "cut short" in cli("check", "cut.onnx", "--device", "ncs2", status=2).stderr


@pytest.mark.parametrize(("space_class", "seed"), [(PaperSpace, 0), (RealTimeSpace, 0), (RealTimeSpace, 1)])
def test_stereo_networks_compile(space_class, seed, cli):
    space = space_class((32, 97), 16)
    assert checked(cli, with_weights(space.to_graph(space.sample(Random(seed)))))["supported"]


def test_the_compilers_own_stages_give_the_fusion_rules():
    graph = read(
        """(float[1,32,56,56] x) => (y) <int64[5] split = {1,4,8,28,28}, int64[4] whole = {1,32,28,28}> {
            c = Conv<pads=[1,1,1,1]>(x, w) n = BatchNormalization(c, v, v, v, v) r = Relu(n)
            p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
            d = Conv<pads=[1,1,1,1]>(p, w) a = Add(d, p) e = Relu(a)
            g = Reshape(e, split) t = Transpose<perm=[0,2,1,3,4]>(g) s = Reshape(t, whole)
            f = Conv(s, w) y = Sigmoid(f)
        }""",
        w=(32, 32, 3, 3),
        v=(32,),
    )
    with open_kind("ncs2", DeviceOptions(offline=True)) as compiler:
        stages = CounterMap(graph, compiler.compile_graph(graph, ["kernels"], 60)["kernels"])
    rules = learn_fusion([(graph, [names for names, counters in stages.groups if counters])])
    kernels = ["".join(node.name for node in kernel.nodes) for kernel in rules.kernels(graph) if kernel.nodes]
    assert kernels == ["cnrp", "d", "ae", "s", "f", "y"]


@pytest.mark.slow
def test_a_full_kitti_frames_correlation_fits_the_stick(cli):
    graph = deployed_graph(Genotype.parse("valid9x64"), (375, 1242), 128)
    assert checked(cli, with_weights(graph))["supported"]


@pytest.mark.slow
def test_a_dry_run_needs_no_stick(cli):
    text = cli("collect", "--device", "ncs2", "--dry-run", "--budget", 2).stdout
    assert text.startswith("Compiled")
    assert "would take about" in text


@pytest.mark.slow
def test_a_search_drops_the_candidates_that_fail_check(toy, kitti, monkeypatch):
    fitted = read_predictor(toy)
    write_predictor(replace(fitted, profile=replace(fitted.profile, kind="ncs2")), Path("stick.json"))
    sizes = []

    def refuse_the_first(compiled):
        """The first candidate is made to need a byte more than the stick has."""
        sizes.append(sum(compiled["memory"].values()))
        monkeypatch.setattr(memory, "STICK_BYTES", sizes[0] - 1)
        return memory.memory_problem(compiled)

    monkeypatch.setattr("hwprof.profiler.devices.ncs2.kind.memory_problem", refuse_the_first)
    result = hwprof.search(
        "stereo", "stick.json", data=kitti, disparities=16, frame=(32, 64), steps=1, updates=2, max_latency_ms=1e4
    )
    trained = list(Path(result.folder).glob("candidate-*.onnx"))
    assert result.unsupported == sum(size >= sizes[0] for size in sizes) > 0
    assert len(trained) == result.evaluations > 0
    assert all(hwprof.check(path, "ncs2").supported for path in trained)
