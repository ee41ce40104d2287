"""The generated C, against the NumPy model, ONNX Runtime, and counters put into its own loops."""

import re
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from engine_graphs import random_graph
from support import EXPORTS, parse

from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.weights import random_weights
from hwprof.hls.codegen.build import build
from hwprof.hls.codegen.project import SOURCES, project_files, write_files
from hwprof.hls.design import BOARDS, choose_design
from hwprof.hls.lowering.layers import Template
from hwprof.hls.lowering.lower import lower
from hwprof.hls.lowering.plan import make_plan
from hwprof.hls.quantise.calibration_inputs import noise
from hwprof.hls.source_model import SourceModel
from hwprof.hls.timing.cycles import Schedule, layer_cycles, turns
from hwprof.hls.timing.work import count_work
from hwprof.hls.verify.testbench import output_error, verify_layers
from hwprof.zoo.stereo.genotype import Genotype
from hwprof.zoo.stereo.network import deployed_graph

DESIGNS = [
    choose_design("zcu104", 4, 24),
    choose_design("pynq-z2", 8, 50),
    choose_design("zcu104", 16, 100),
    choose_design(),
]
SANITIZED = ("-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-Wall", "-Wextra", "-Werror")
QUIET = ("-std=c99", "-Wno-unknown-pragmas", "-Wno-unused-label")
SEEDS = range(100)


@pytest.fixture(scope="module")
def testbench(tmp_path_factory):
    """Links a project's own testbench with its engine, which is compiled once for each design."""
    engines = {}

    def link(built, flags, edit=lambda text: text, extra=""):
        write_files(project_files(built), Path())
        if (key := (built.plan.design, flags)) not in engines:
            engines[key] = tmp_path_factory.mktemp("engine") / "engine.o"
            Path("all.c").write_text(extra + "".join(edit(Path(name).read_text()) for name in SOURCES))
            subprocess.run(["cc", *flags, *QUIET, "-c", "all.c", "-o", engines[key]], check=True)
        subprocess.run(["cc", *flags, "-O0", *QUIET, "testbench.c", engines[key], "-o", "testbench"], check=True)
        return Path("testbench").absolute()

    return link


def built_from(model, design, scale=1):
    """The test vector takes no part in calibration."""
    source = SourceModel(model)
    *samples, unseen = noise(source.graph)
    return build(source, source.plan(design), samples, {k: scale * v for k, v in unseen.items()})


def built_at(seed, scale=1):
    graph = random_graph(seed)
    return built_from(to_onnx(graph, random_weights(graph, seed)), DESIGNS[seed % len(DESIGNS)], scale)


def test_the_random_graphs_reach_every_template():
    counts = Counter(layer.template for seed in SEEDS for layer in lower(random_graph(seed)).layers)
    assert min(counts[template] for template in Template) >= 3


@pytest.mark.parametrize("seed", SEEDS)
def test_bit_exact_under_sanitizers_and_close_to_floating_point(seed, testbench):
    built = built_at(seed)
    for flags in (("-O3",), SANITIZED):
        checks = verify_layers(built, Path(), testbench=testbench(built, flags))
        assert [check.bit_exact for check in checks] == [True] * len(checks)
    assert max(check.relative_error or 0 for check in checks) < 0.01
    assert min(1 if check.agreement is None else check.agreement for check in checks) > 0.9


@pytest.mark.parametrize("seed", range(8))
def test_inputs_far_beyond_the_calibration_saturate_alike(seed, testbench):
    built = built_at(seed, scale=40)
    assert np.frombuffer(built.data["input.bin"], "<i2").max() == 32767
    assert all(check.bit_exact for check in verify_layers(built, Path(), testbench=testbench(built, SANITIZED)))


def test_the_testbench_notices_one_wrong_bit(testbench):
    program = testbench(built_at(0), ("-O3",))
    assert subprocess.run(program, capture_output=True).stderr == b"PASS\n"
    expected = bytearray(Path("data/expected.bin").read_bytes())
    expected[0] ^= 1
    Path("data/expected.bin").write_bytes(expected)
    assert subprocess.run(program, capture_output=True).returncode == 1


def with_counters(text):
    def loop(match):
        return f'{match[0]} tally("{match[1]}", 1);'

    text = re.sub(r"(\w+): for \(.*\) \{(?!\n#pragma HLS unroll)", loop, text)
    for port in ("program", "maps_in", "maps_out"):
        text = re.sub(rf"\b{port}\[", f'{port}[tally("{port}", sizeof *{port}) + ', text)
    return text.replace("weights[from", 'weights[tally("weights", sizeof *weights) + from')


COUNTERS = r"""
#include <stdio.h>
static const char *names[64];
static long totals[64];
static int tally(const char *name, long amount) {
    int at = 0;
    while (names[at] && names[at] != name) at++;
    names[at] = name;
    totals[at] += amount;
    return 0;
}
__attribute__((destructor)) static void report(void) {
    for (int at = 0; names[at]; at++) printf("%s %ld\n", names[at], totals[at]);
}
"""


@pytest.mark.parametrize("seed", range(40))
def test_the_model_counts_the_trips_and_bytes_that_the_c_makes(seed, testbench):
    built, counted, modelled = built_at(seed), Counter(), Counter()
    for line in subprocess.check_output(testbench(built, ("-O2",), with_counters, COUNTERS), text=True).splitlines():
        counted[line.split()[0]] += int(line.split()[1])
    for work in (count_work(tiled, built.plan.design) for tiled in built.plan.layers):
        modelled.update(work.trips() | work.bytes_moved())
    assert dict(+modelled) == dict(counted)


def test_every_loop_has_a_label_and_a_pragma():
    files = project_files(built_at(0))
    text = b"".join(files[name] for name in SOURCES).decode()
    stated = re.findall(r"\w+: for \(.*\) \{\n#pragma HLS (?:pipeline II=1|unroll|loop_flatten off)\n", text)
    assert len(stated) == len(re.findall(r"\b(?:for|while) \(", text)) > 20


MODELS = {
    "gemm": ("(float[3,9] x) => (y) { y = Gemm<alpha=0.5, beta=2.0, transB=1>(x, w, b) }", {"w": (7, 9), "b": (1, 7)}),
    "bias first": (
        "(float[2,5,9] x) => (y) { p = MatMul(x, w) i = Identity(p) y = Add(b, i) }",
        {"w": (9, 7), "b": (7,)},
    ),
    "unfolded": ("(float[1,9] x) => (y) { t = Transpose(w) s = Mul(t, t) y = MatMul(x, s) }", {"w": (7, 9)}),
    "one axis": (
        "(float[1,3,50] x) => (y) { c = Conv<strides=[2], pads=[1,2]>(x, w) y = MaxPool<kernel_shape=[3]>(c) }",
        {"w": (6, 3, 5)},
    ),
    "one tensor twice": ("(float[1,3,5,5] x) => (y, z) { y = Add(x, x) z = Identity(y) }", {}),
    "pad for a max pool": (
        """(float[1,3,7,7] x) => (y) <int64[8] p = {0,0,0,0,0,0,1,1}, float v = {-1e30}> {
            q = Pad(x, p, v) y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(q)
        }""",
        {},
    ),
    "one channel far down a curve": (
        "(float[1,2,7,7] x) => (y) <float[2,1,1] b = {0,-200}> { a = Add(x, b) s = Sigmoid(a) y = Mul(a, s) }",
        {},
    ),
    "huge dilation": ("(float[1,2,40,40] x) => (y) { y = Conv<dilations=[18,18]>(x, w) }", {"w": (3, 2, 3, 3)}),
}


@pytest.mark.parametrize("name", MODELS)
def test_other_spellings_of_layers(name, testbench):
    text, shapes = MODELS[name]
    model, rng = parse(text), np.random.default_rng(0)
    for key, shape in shapes.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.standard_normal(shape, np.float32), key))
    built = built_from(model, DESIGNS[0])
    checks = verify_layers(built, Path(), testbench=testbench(built, SANITIZED))
    assert all(check.bit_exact for check in checks)
    assert output_error(built) < 0.001


@pytest.mark.parametrize("name", ["plain-torchscript-9", "plain-torchscript-13", "keras"])
def test_real_exports(name, testbench):
    model = onnx.load(EXPORTS / f"{name}.onnx")
    if (last := model.graph.node[-1]).op_type == "Softmax":
        last.op_type = "Identity"
        del last.attribute[:]
    built = built_from(model, DESIGNS[2])
    checks = verify_layers(built, Path(), testbench=testbench(built, ("-O3",)))
    assert all(check.bit_exact for check in checks)
    assert output_error(built) < 0.01


@pytest.mark.parametrize("board", BOARDS)
def test_the_default_design_fits_and_keeps_to_its_boards_bandwidth(board):
    design = choose_design(board)
    plan = make_plan(deployed_graph(Genotype.parse("valid3x32 bn valid5x64"), (64, 512), 128), design)
    assert design.dsp <= design.board.dsp and design.bram_18k <= design.board.bram_18k
    for tiled in plan.layers:
        cycles, moved = turns(count_work(tiled, design), Schedule())
        rates = moved / (cycles / design.clock_mhz / 1e6)
        assert rates.max() <= design.board.port_bytes_per_s
        assert rates.sum(axis=0).max() <= design.board.ddr_bytes_per_s


def test_content_cnn_keeps_the_zcu104_busy():
    graph = deployed_graph(Genotype.parse("valid5x32 bn " * 2 + "valid5x64 bn " * 7), (375, 1242), 128)
    plan = make_plan(graph, design := choose_design("zcu104"))
    cycles = sum(layer_cycles(count_work(tiled, design), Schedule()) for tiled in plan.layers)
    assert (design.multipliers >= 256, design.clock_mhz) == (True, 200)
    assert 0.7 <= graph.macs / design.multipliers / cycles <= 1
