"""What vendors' reports say of a run: its sizes, device and precision, and which of their times can be trusted."""

import runpy

import numpy as np
import onnxruntime
import pytest
from report_files import COUNTERS, kernel_times, only_record, save_branched_model, write
from support import SHARED, conv_model, parse, save, stored

import hwprof
from hwprof.data.workdir import Workdir

CASES = SHARED / "cases/reports"


def summary(name="summary.csv", device="CPU", option="", latency="latency (ms);3.5"):
    return write(name, f"Command line parameters\n{option}\nConfiguration setup\ntarget device;{device}\n{latency}\n")


@pytest.mark.parametrize("option", ["-shape;[2,16,8,8]", "shape;x[?,16,8,8];\ndata_shape;x[2,16,8,8];"])
def test_a_run_is_stored_at_the_size_that_its_summary_states(option):
    hwprof.import_files(summary(option=option), "x", model=save(conv_model()))
    assert only_record().graph.inputs[0].shape == (2, 16, 8, 8)


def test_a_run_at_several_sizes_is_refused():
    with pytest.raises(hwprof.InputError, match="not one size"):
        hwprof.import_files(summary(option="-data_shape;[1,16,8,8][1,16,9,9]"), "x", model=save(conv_model()))


def test_the_summary_of_the_cpp_tool_and_of_another_target_device():
    model, cpp = save(conv_model()), summary(latency="Median latency (ms);24.910000;\nPercentile boundary;50;")
    hwprof.import_files(cpp, "x", model=model, hardware="my laptop")
    assert only_record().call.latency_ms == 24.91
    with pytest.raises(hwprof.InputError, match="target device CPU against GPU"):
        hwprof.import_files(summary(device="GPU"), "x", model=model, hardware="my laptop")
    assert hwprof.import_files(summary(latency="latency (ms);25"), "x", model=model).rows == 1


@pytest.mark.parametrize("first", ["table.csv", "bf16.csv"])
def test_a_bfloat16_run_is_not_stored_as_float32(first):
    model = save(conv_model())
    write("table.csv", "model,latency_ms\nmodel.onnx,2\n")
    for ending in ("bf16", "f32"):
        write(f"{ending}.csv", COUNTERS.format(len(ending)).replace("MyriadXHwOp", f"brgconv_avx512_{ending}"))
    with pytest.raises(hwprof.InputError, match="run in bfloat16, not in float32"):
        hwprof.import_files("bf16.csv", "x", model=model, precision="float32")
    hwprof.import_files([first, "bf16.csv"], "x", model=model)
    assert Workdir().profiles()[0].precision == ("bfloat16" if first == "bf16.csv" else "unknown")
    with pytest.raises(hwprof.InputError, match="bfloat16 against float32"):
        hwprof.import_files("f32.csv", "x", model=model)


def test_the_profile_of_a_model_with_unnamed_nodes():
    text = """(float[1,8,200] x) => (y) {
        two = Constant<value=float {2}>() a = Conv(x, w) b = Conv(a, v) c = Pow(two, b) y = Conv(c, w)
    }"""
    options = onnxruntime.SessionOptions()
    options.enable_profiling = True
    session = onnxruntime.InferenceSession(model := save(parse(text, w=(8, 8, 3), v=(8, 8, 5))), options)
    for _ in range(5):
        session.run(None, {"x": np.zeros((1, 8, 200), "f")})
    hwprof.import_files(session.end_profiling(), "x", model=model)
    assert list(kernel_times(only_record())) == [("a",), ("b",), ("c",), ("y",)]


def ort_profile(provider, own_us, bookkeeping_us, kernels_us=()):
    events, now = [], 0
    for _ in range(4):
        start, now = now, now + bookkeeping_us
        for place, (name, time) in enumerate(own_us.items()):
            node = {"cat": "Node", "name": f"{name}_kernel_time", "ts": now, "dur": time + bookkeeping_us}
            events.append(node | {"args": {"provider": provider}})
            events += [{"cat": "Kernel", "name": "sgemm", "ts": now, "dur": us} for us in kernels_us[place : place + 1]]
            now += time + 2 * bookkeeping_us
        events.append({"cat": "Session", "name": "model_run", "ts": start, "dur": now - start})
    return write("profile.json", events)


def test_the_profilers_own_time_is_taken_out():
    profile = ort_profile("CPUExecutionProvider", {"conv": 100, "relu": 0}, bookkeeping_us=50)
    hwprof.import_files(profile, "x", model=save(conv_model()))
    assert only_record().call.latency_ms == pytest.approx(0.1, rel=0.02)


@pytest.mark.parametrize(("kernels_us", "expected"), [((), {}), ((7, 3), {("conv",): 0.007, ("relu",): 0.003})])
def test_launch_times_are_not_taken_for_kernels(kernels_us, expected):
    profile = ort_profile("CUDAExecutionProvider", {"conv": 20, "relu": 20}, 0, kernels_us)
    hwprof.import_files(profile, "x", model=save(conv_model()))
    assert (only_record().call.latency_ms, kernel_times(only_record())) == (0.04, expected)


def test_trtexec_without_transfers_and_with_its_layer_information():
    names = "__myl_Conv_myl0_1", "/b/Conv_myl0_2", "/act/Sigmoid+/act/Tanh_myl0_3"
    layer = {
        "Name": names[0],
        "Metadata": "[ONNX Layer: /a/Conv]\x1f[ONNX Layer: /a/Relu]",
        "Weights": {"Type": "Half"},
    }

    def files(batch):
        engine = {"Layers": [layer | {"Inputs": [{"Name": "x", "Dimensions": [batch, 4, 8, 8]}]}], "Bindings": ["x"]}
        return [
            write("p.json", [{"name": name, "averageMs": 0.4} for name in names]),
            write("t.json", [{"latencyMs": 0.9, "computeMs": 0.9, "h2dMs": 0, "d2hMs": 0}]),
            write("g.json", engine),
        ]

    with pytest.raises(hwprof.InputError, match="run at 32x4x8x8"):
        hwprof.import_files(files(32), "x", model=save_branched_model())
    hwprof.import_files(files(1), "x", model=save_branched_model())
    expected = dict.fromkeys([("/a/Conv", "/a/Relu"), ("/b/Conv",), ("/act/Sigmoid", "/act/Tanh")], 0.3)
    assert kernel_times(only_record()) == pytest.approx(expected)
    assert (only_record().call.device_only, Workdir().profiles()[0].precision) == (True, "float16")


@pytest.mark.slow
def test_the_reports_of_real_runs():
    if not CASES.is_dir():
        pytest.skip("the sample reports are not beside the checkout")
    runpy.run_path(CASES / "build_models.py")

    def record(pattern, model, device=None):
        device = device or f"device {len(Workdir().profiles())}"
        hwprof.import_files(sorted(CASES.glob(pattern)), device, model=model)
        return stored(device)[-1][1]

    assert record("benchmark_app/at-448/*", "r18.onnx", "pc").graph.inputs[0].shape == (1, 3, 448, 448)
    assert record("benchmark_app/cpp*", "r18.onnx", "pc").call.latency_ms == 24.91
    with pytest.raises(hwprof.InputError, match="target device"):
        record("benchmark_app/on-gpu/*", "r18.onnx", "pc")
    for pattern in ("onnxruntime/cuda.json", "onnxruntime/openvino-provider.json", "trtexec/dla.*"):
        assert record(pattern, "r18.onnx").kernels == []
    with pytest.raises(hwprof.InputError, match="run at 32x3x224x224"):
        record("trtexec/a100-fp16.*", "r18.onnx")
    models = {"a100-fp16": "r18-dyn", "a100-qat": "r18-qat", "rtx3090-fp16": "r50-b32", "myelin": "r18-b32"}
    for name, model in models.items():
        found = record(f"trtexec/{name}.*", f"{model}.onnx")
        assert (found.call.device_only, found.graph.inputs[0].shape[0]) == (True, 32)
        assert sum(kernel_times(found).values()) == pytest.approx(found.call.latency_ms)
        timed = {node for nodes in kernel_times(found) for node in nodes}
        assert {node.name for node in found.graph.nodes if node.layer.macs} <= timed
