"""What `measure` gives besides the latency."""

import pytest
from support import conv_model, parse, save

import hwprof
from hwprof.profiler.timing import summary

UNEVEN = """(float[1,64,56,56] x) => (y) {
    ["/heavy/Conv"] c = Conv<pads=[1,1,1,1]>(x, w) ["/act/Relu"] r = Relu(c) ["/light/Conv"] y = Conv(r, v)
}"""


@pytest.mark.parametrize("device", ["cpu", "ort", "gpu:CPU"])
def test_layers_names_the_costly_kernel_and_needs_no_predictor(device, cli):
    model = save(parse(UNEVEN, w=(128, 64, 3, 3), v=(4, 128, 1, 1)))
    (result,) = cli("measure", model, "--device", device, "--layers", "--budget", 0.1, "--json").value
    assert (result["kernels"][0]["module"], result["kernels"][0]["predicted_ms"]) == ("heavy", None)
    assert {"/heavy/Conv", "/light/Conv"} <= {node for kernel in result["kernels"] for node in kernel["nodes"]}
    assert any("no predictor" in warning for warning in result["warnings"])


def test_layers_sets_each_predicted_kernel_beside_a_measured_one(workdir, cli):
    model = save(parse(UNEVEN, w=(128, 64, 3, 3), v=(4, 128, 1, 1)))
    (measured,) = hwprof.measure(model, layers=True, budget=0.1)
    (predicted,) = hwprof.predict(model)
    assert measured.predicted_ms == predicted.latency_ms
    assert measured.to_pandas()["predicted_ms"].sum() == pytest.approx(predicted.latency_ms - predicted.overhead_ms)
    assert "predicted ms" in cli("measure", model, "--layers", "--budget", 0.1).stdout


@pytest.mark.parametrize("device", ["cpu", "ort"])
def test_each_model_s_memory_is_its_own_whatever_was_loaded_before(device):
    large = parse("(float[1,2000] x) => (float[1,5000] y) { y = MatMul(x, w) }", w=(2000, 5000))
    first, small, second = hwprof.measure([large, conv_model(), large], device, budget=0.01)
    assert small.memory_bytes < 20e6 < 40e6 <= min(first.memory_bytes, second.memory_bytes)
    assert min(small.load_ms, small.first_call_ms) > 0


def test_a_limit_sets_the_exit_status_and_each_model_takes_its_own_sizes(cli):
    models = save(conv_model("N,16,side,side"), "free.onnx"), save(conv_model())
    command = "measure", *models, "--device", "ort", "--shape", "side=9", "--budget", 0.05, "--max-latency"
    assert cli(*command, 1e6).stdout.count("PASS") == 2
    free, fixed = cli(*command, 1e-6, "--json", status=3).value
    assert (free["passed"], free["shape"]["x"][-1], fixed["shape"]["x"][-1]) == (False, 9, 56)
    assert "positive" in cli(*command, "nan", status=2).stderr


def test_too_few_calls_give_no_percentile(monkeypatch, cli):
    monkeypatch.setattr(summary, "_FEWEST_CALLS_FOR_P95", 10**6)
    command = "measure", save(conv_model()), "--device", "ort", "--budget", 0.01
    assert cli(*command, "--json").value[0]["p95_ms"] is None
    assert "percentile" not in cli(*command).stdout
