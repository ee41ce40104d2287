"""The contract that every kind of device keeps."""

import ast
import os
import re
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from itertools import islice
from pathlib import Path
from random import Random

import flatbuffers
import pytest
from support import EXPORTS, collect_until, conv_model, parse, read, save, stored

from hwprof.built_in_devices import BUILT_IN_DEVICES
from hwprof.data.records import Record
from hwprof.data.workdir import Workdir
from hwprof.errors import DeviceError
from hwprof.graph.counter_map import CounterMap
from hwprof.graph.graph import Tensor
from hwprof.graph.quantise import quantise
from hwprof.graph.tflite.file import IDENTIFIER, schema
from hwprof.graph.tflite.write.writer import to_tflite
from hwprof.profiler.collect.counters import timed_record
from hwprof.profiler.collect.sampling.families import FAMILIES
from hwprof.profiler.collect.sampling.sampler import Sampler, Target
from hwprof.profiler.collect.sampling.user_models import UserModelSampler
from hwprof.profiler.devices.base import DeviceOptions
from hwprof.profiler.devices.launch import WORKERS
from hwprof.profiler.devices.process import RefusalError
from hwprof.profiler.devices.registry import KINDS, open_device

# These read ONNX, fuse, and have int8.
full_runtimes = pytest.mark.parametrize("device", ["cpu", "ort"], indirect=True)


@pytest.fixture(scope="module", params=["cpu", "ort", "litert", pytest.param("gpu:CPU", marks=pytest.mark.slow)])
def device(request, tmp_path_factory):
    with open_device(request.param, Workdir(tmp_path_factory.mktemp("empty"))) as opened:
        yield opened


def timed_kernels(device, graph):
    model = device.load_graph(graph, counters=True, timeout_s=60)
    model.visits = [device.visit(model, 2) for _ in range(3)]
    device.unload(model)
    record = timed_record(Record(graph, "cnn", lone=False), CounterMap(graph, model.kernels), model.visits, range(3))
    return record.kernels, model


def test_the_default_profile_is_one_thread_of_float32(device):
    profile = device.profile
    assert (profile.name, profile.threads, profile.precision) == (profile.kind.replace(":", "-"), 1, "float32")
    assert profile.hardware
    assert re.search(r"\d+\.\d+", profile.runtime)


@full_runtimes
def test_counters_lead_back_to_fused_nodes(device):
    graph = read(
        """(float[1,32,64,64] x) => (y) {
            c = Conv(x, w) n = BatchNormalization(c, v, v, v, v) r = Relu(n) y = MaxPool<kernel_shape=[3,3]>(r)
        }""",
        w=(32, 32, 3, 3),
        v=(32,),
    )
    kernels, _ = timed_kernels(device, graph)
    assert {kernel.nodes for kernel in kernels if kernel.timing} >= {("c", "n", "r"), ("y",)}


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
@pytest.mark.parametrize("outputs", ["small, large", "large, small"])
def test_each_output_pays_for_its_own_conversion(device, outputs):
    text = f"(float[1,32,128,128] x) => ({outputs}) {{ large = Conv(x, w) small = Conv<strides=[32,32]>(x, w) }}"
    kernels, _ = timed_kernels(device, read(text, w=(85, 32, 3, 3)))
    times = {kernel.nodes[0]: kernel.timing.latency_ms if kernel.timing else 0 for kernel in kernels}
    assert times["<output large>"] > times["<output small>"]


@full_runtimes
def test_a_dense_layer_keeps_its_time_and_its_activation(device):
    graph = read("(float[1,2048] x) => (y) { d = Gemm(x, w, b) y = Relu(d) }", w=(2048, 2048), b=(2048,))
    timed = [kernel for kernel in timed_kernels(device, graph)[0] if kernel.timing]
    assert max(timed, key=lambda kernel: kernel.timing.latency_ms).nodes == ("d", "y")


@full_runtimes
def test_a_quantised_convolution_is_one_kernel_apart_from_the_next(device):
    text = "(float[1,32,64,64] x) => (y) { a = Conv(x, w) r = Relu(a) b = Conv(r, v) y = Relu(b) }"
    kernels, _ = timed_kernels(device, quantise(read(text, w=(48, 32, 3, 3), v=(32, 48, 3, 3))))
    assert [kernel.nodes[:2] for kernel in kernels if kernel.timing and len(kernel.nodes) > 1] == [
        ("a", "r"),
        ("b", "y"),
    ]


@full_runtimes
@pytest.mark.slow
def test_collect_fit_and_predict_in_int8(device, cli):
    networks = 0
    while networks < 6:
        options = "--device", device.profile.kind, "--precision", "int8", "--budget", 2, "--json"
        networks += cli("collect", *options).value["networks"]
    cli("fit")
    (result,) = cli("predict", EXPORTS / "plain-int8-qdq.onnx", "--json").value
    assert (result["device"], result["latency_ms"] > 0) == (f"{device.profile.kind}-int8", True)
    assert cli("measure", EXPORTS / "plain-int8-qdq.onnx", "--budget", 0.1, "--json").value[0]["latency_ms"] > 0
    assert "not quantised" in cli("measure", save(conv_model()), status=2).stderr


@pytest.mark.parametrize("seed", range(12))
def test_every_node_and_every_counter_is_in_exactly_one_kernel(device, seed):
    sampler = Sampler(None, 20)
    sampler.prepare(Target(adapt=device.kind.adapt, families=device.kind.families), [])
    graph = sampler.draw(Random(seed)).record.graph
    kernels, model = timed_kernels(device, graph)
    names = [name for kernel in kernels for name in kernel.nodes if not name.startswith("<")]
    assert sorted(names) == sorted(node.name for node in graph.nodes if node.inputs)
    heavy = {node.name for node in graph.nodes if node.layer.macs > 1e6}
    assert heavy <= {name for kernel in kernels if kernel.timing for name in kernel.nodes}
    charged = [index for _, indices in CounterMap(graph, model.kernels).groups for index in indices]
    assert len(charged) == len(set(charged))
    assert set(charged) >= {index for index, time in enumerate(model.visits[0].kernels_ms) if time > 0.02}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ([["a", "b"], ["e"]], ["abcd", "e"]),  # As OpenVINO reports its fusion under AVX2.
        ([["b"], ["d"], ["e"]], ["ab", "cd", "e"]),
    ],
)
def test_an_unnamed_depthwise_layer_ran_inside_the_one_before_it(names, expected):
    text = """(float[1,8,9,9] x) => (y) {
        [a] p = Conv(x, w) [b] q = Relu(p) [c] r = Conv<group=8>(q, v) [d] s = Relu(r) [e] y = Conv(s, w) }"""
    graph = read(text, w=(8, 8, 1, 1), v=(8, 1, 3, 3))
    launched = [{"role": "compute", "names": nodes, "inputs": [index]} for index, nodes in enumerate(names)]
    groups = CounterMap(graph, [{"role": "input", "names": ["x"], "inputs": []}, *launched]).groups
    assert ["".join(nodes) for nodes, _ in groups] == expected


def model_with_a_mystery(device):
    """Writes a model whose operator no runtime has, in the format that the device's runtime reads."""
    if device.profile.kind != "litert":
        return Path(save(parse("(float[1,16,56,56] x) => (y) { y = custom.Mystery(x) }")))
    model = schema().ModelT.InitFromPackedBuf(to_tflite(read("(float[1,16,56,56] x) => (y) { y = Tanh(x) }"), {}))
    for code in model.operatorCodes:
        code.builtinCode = code.deprecatedBuiltinCode = schema().BuiltinOperator.CUSTOM
        code.customCode = "Mystery"
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), IDENTIFIER)
    Path("model.tflite").write_bytes(builder.Output())
    return Path("model.tflite")


def test_a_refused_model_leaves_the_device_working(device):
    inputs = [Tensor("x", (1, 16, 56, 56))]
    with pytest.raises(DeviceError, match="Mystery"):
        device.load(model_with_a_mystery(device), inputs, counters=False)
    assert device.load(Path(save(conv_model("N,16,H,W"))), inputs, counters=False).call_ms > 0


def test_check_answers_with_the_runtimes_reason(device, cli):
    options = "--device", device.profile.kind, "--json"
    assert cli("check", save(conv_model()), *options).value["supported"]
    result = cli("check", model_with_a_mystery(device), *options, status=3).value
    assert not result["supported"]
    assert "Mystery" in result["problems"][0]


def test_openvino_never_moves_to_another_device(cli):
    assert "another device unseen" in cli("collect", "--device", "openvino:AUTO", status=2).stderr
    assert "OpenVINO finds only CPU" in cli("collect", "--device", "openvino:NPU.9", status=1).stderr


# The CPU plugin, taken for a GPU. Like that plugin, it gives its counters in another order than they ran in.
AS_ACCELERATOR = """
import random
import openvino_worker as worker

class Shuffled:
    def __init__(self, request):
        self.request = request

    def __getattr__(self, name):
        value = getattr(self.request, name)
        return random.sample(value, len(value)) if name == "profiling_info" else value

class OnGpu(worker.OpenVinoModel):
    def __init__(self, compiled, feed, unit):
        super().__init__(compiled, feed, "GPU")
        self.request = Shuffled(self.request)

worker.OpenVinoModel = OnGpu
worker.serve(worker.OpenVino)
"""


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_an_openvino_accelerator_with_shuffled_counters_gives_the_kernels_of_the_cpu(device, monkeypatch):
    Path("worker.py").write_text(AS_ACCELERATOR)
    monkeypatch.setitem(KINDS, "openvino", replace(KINDS["openvino"], script=Path("worker.py")))
    rng = Random(0)
    graphs = (FAMILIES["cnn"].draw(rng) for _ in range(400))
    with open_device("openvino:cpu", Workdir(), DeviceOptions(precision="float32")) as accelerator:
        for graph in islice((graph for graph in graphs if graph.macs < 1e8), 12):
            ours, expected = (timed_kernels(each, graph)[0] for each in (accelerator, device))
            assert [kernel.nodes for kernel in ours] == [kernel.nodes for kernel in expected]
            heavy = {node.name for node in graph.nodes if node.layer.macs > 1e6}
            assert heavy <= {name for kernel in ours if kernel.timing for name in kernel.nodes}
    assert accelerator.profile.name.startswith("openvino-CPU")


def test_an_openvino_plugin_without_a_runtime_graph_is_timed_by_whole_calls(monkeypatch):
    no_graph = "super().__init__(compiled, feed, 'NPU'); self.compiled = self\n"
    no_graph += "    def get_runtime_model(self): raise RuntimeError('not implemented')"
    script = re.sub(r"super.*\n.*Shuffled.*", no_graph, AS_ACCELERATOR)
    Path("worker.py").write_text(script)
    monkeypatch.setitem(KINDS, "openvino", replace(KINDS["openvino"], script=Path("worker.py")))
    collect_until(lambda records: any(record.call for record in records), "openvino:cpu", space="cnn")
    assert not any(record.kernels for _, record in stored())


def test_predicting_knows_each_built_in_device_and_its_precisions():
    precisions = {name: device_kind.precisions for name, device_kind in KINDS.items()}
    assert precisions == {name: facts.precisions for name, facts in BUILT_IN_DEVICES.items()}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("check model.onnx --device ort --board kv260", "--board is for --device zynq"),
        ("measure model.onnx --device ort --bitstream engine.bit", "--bitstream is for --device zynq"),
        ("collect --device ort --source estimate", "--source is for --device zynq"),
        ("check model.onnx --device ort --blob model.blob", "Only ncs2 makes blobs"),
        ("check model.onnx --device zynq --blob model.blob", "has no blobs"),
    ],
)
def test_an_option_of_another_device_is_refused(command, message, cli):
    save(conv_model())
    assert message in cli(*command.split(), status=2).stderr


def test_workers_keep_to_python_3_6_and_need_nothing_of_hwprof():
    for script in WORKERS.glob("*.py"):
        tree = ast.parse(script.read_text(), feature_version=(3, 6))
        modules = [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
        assert not {module.split(".")[0] for module in modules} & {"hwprof", "__future__", "dataclasses"}


@pytest.mark.parametrize(
    ("durations", "gap", "expected"),
    [((905, 5, 25), 5, [900.5, 0.5, 20.5]), ((905, 5, 25), 12, [900.5, 0.5, 20.5]), ((905,), 5, [905.5])],
)
def test_the_bookkeeping_of_onnx_runtimes_profiler_is_taken_off_each_kernel(durations, gap, expected, monkeypatch):
    monkeypatch.syspath_prepend(WORKERS)
    call = [{"ts": sum(durations[:index]) + gap * index, "dur": dur} for index, dur in enumerate(durations)]
    assert import_module("ort_events").own_microseconds([call] * 3)[0] == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="only Linux lets a thread choose its core")
def test_openvino_stays_on_the_core_that_a_visit_asks_for():
    """Left alone, it moves every call to the first core, and resets the thread's affinity afterwards."""
    script = (
        "import os, types, hwprof_worker as w, openvino_worker;"
        "runtime = openvino_worker.OpenVino(types.SimpleNamespace(unit=None, threads=1, precision='float32'));"
        f"model = runtime.compile({str(Path(save(conv_model())).absolute())!r}, "
        "w.feed_of([('x', (1, 16, 56, 56), 'float32', ())]), False); allowed = os.sched_getaffinity(0)\n"
        "with w.on_core(max(allowed)): model.call(); print(os.sched_getaffinity(0) == {max(allowed)})\n"
        "print(os.sched_getaffinity(0) == allowed)"
    )
    assert subprocess.check_output([sys.executable, "-B", "-c", script], cwd=WORKERS, text=True) == "True\nTrue\n"


def test_the_openvino_worker_loads_no_telemetry():
    script = (
        "import sys, types, openvino_worker;"
        "openvino_worker.OpenVino(types.SimpleNamespace(unit=None, threads=1, precision='float32'));"
        "print([name for name, module in sys.modules.items() if module and name.startswith('openvino_telemetry')])"
    )
    assert subprocess.check_output([sys.executable, "-B", "-c", script], cwd=WORKERS, text=True) == "[]\n"


@full_runtimes
def test_an_operator_with_several_results_keeps_its_time(device):
    text = "(float[200,1,64] x) => (y) { [cell] y, h, c = LSTM<hidden_size=64>(x, w, r) }"
    path = Path(save(parse(text, w=(1, 256, 64), r=(1, 256, 64))))
    sampled = UserModelSampler(path, {}, {}).original
    model = device.load(path, sampled.inputs, counters=True)
    counters = CounterMap(sampled.record.graph, model.kernels, sampled.producers)
    kernels = timed_record(sampled.record, counters, [device.visit(model, 5)], [0]).kernels
    assert max((k for k in kernels if k.timing), key=lambda k: k.timing.latency_ms).nodes == ("cell",)


@pytest.mark.parametrize("form", ["{cause} {filler}", "{filler} {cause}"])
def test_a_long_refusal_keeps_a_cause_at_either_end(form):
    cause = "CUDA out of memory. Tried to allocate 4096.00 GiB."
    message = str(RefusalError("RuntimeError", form.format(cause=cause, filler="See the manual. " * 200)))
    assert cause in message
    assert len(message) < 600
